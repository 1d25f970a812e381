"""A simulated shop, for the guide to related tables. Its orders run up to the present."""

SHOP = """
CREATE SCHEMA shop;
CREATE TABLE shop.customers (id int PRIMARY KEY, country text);
CREATE TABLE shop.orders (
    id serial PRIMARY KEY, customer_id int REFERENCES shop.customers, placed_at timestamptz,
    total numeric, returned boolean);
CREATE TABLE shop.lines (order_id int REFERENCES shop.orders, department text, quantity int);
SELECT setseed(0);
INSERT INTO shop.customers
SELECT id, (ARRAY['DE', 'FR', 'UK'])[1 + id % 3] FROM generate_series(1, 400) id;

-- Each customer orders at a pace of their own. Those who often return goods leave sooner.
WITH habits AS MATERIALIZED (
    SELECT id, 8 + 40 * random() AS pace, random() ^ 2 AS discontent, 540 * random() AS joined
    FROM shop.customers
), stays AS MATERIALIZED (
    SELECT *, least(-ln(1 - random()) * 120 / (0.1 + discontent), joined) AS stay FROM habits)
INSERT INTO shop.orders (customer_id, placed_at, total, returned)
SELECT id, now() - (joined - random() * stay) * interval '1 day',
       round((5 + 95 * random())::numeric, 2), random() < discontent / 2
FROM stays, generate_series(0, (stay / pace)::int);

INSERT INTO shop.lines
SELECT id, (ARRAY['tea', 'coffee', 'cups'])[1 + floor(3 * random())], 1 + floor(4 * random())
FROM shop.orders, generate_series(0, id % 3);
CREATE INDEX ON shop.orders (customer_id, placed_at);
CREATE INDEX ON shop.lines (order_id);
ANALYZE shop.customers, shop.orders, shop.lines
"""
