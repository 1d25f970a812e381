"""A small shop, and ways to look at the features that a fit would try."""

from pg_automl.client.outside.database import Psycopg
from pg_automl.common.layout import Preparation
from pg_automl.common.related import Related
from pg_automl.database.relation import Relation
from pg_automl.database.sources.opening import DataArguments
from pg_automl.database.sources.related.choosing import FeatureChooser
from pg_automl.database.sources.related.listing import own_exclusions, read_listing
from pg_automl.database.sources.related.query import features_query
from pg_automl.database.sources.related.scoring import examples_in
from pg_automl.database.sources.roles import training_layout
from pg_automl.database.sources.time_columns import with_time
from pg_automl.models import blobs
from pg_automl.tasks import task_named
from tests.support.sql import fit, value

SHOP = """
SELECT setseed(0.25);
CREATE TABLE customers (id int PRIMARY KEY, plan text, joined date);
CREATE TABLE products (id int PRIMARY KEY, kind text, weight real);
CREATE TABLE orders (id serial PRIMARY KEY, customer_id int REFERENCES customers,
                     placed_at timestamp, total numeric, channel text);
CREATE TABLE lines (order_id int REFERENCES orders ON DELETE CASCADE,
                    product_id int REFERENCES products, quantity int);
INSERT INTO customers
SELECT i, (ARRAY['free', 'paid'])[1 + i % 2], date '2022-11-01' + (random() * 200)::int
FROM generate_series(1, 200) i;
INSERT INTO products SELECT i, (ARRAY['tea', 'cup'])[1 + i % 2], i FROM generate_series(1, 9) i;
-- Each customer orders about every ten days, until a day of their own.
INSERT INTO orders (customer_id, placed_at, total, channel)
SELECT id, timestamp '2023-01-01' + random() * days * interval '1 day',
       round((random() * 90)::numeric, 2), (ARRAY['web', 'shop', 'Web '])[1 + (random() * 2)::int]
FROM (SELECT id, least(60 + random() * 500, 365) AS days FROM customers) c,
     generate_series(1, (days / 10)::int);
INSERT INTO lines
SELECT id, 1 + (random() * 8)::int, 1 + (random() * 30)::int
FROM orders, generate_series(1, 1 + id % 2);
ANALYZE customers, products, orders, lines;
"""
QUICK = {
    "family": "trees",
    "automl_method": "hyperopt",
    "automl_params": "num_configs=1, num_iterations=3",
}


def fit_related(db, source="examples", out="m", **arguments):
    defaults = {"target": "outcome", "time_col": "as_of", "related": "auto"}
    return fit(db, source, out, **QUICK | defaults | arguments)


class _Link:
    def __init__(self, connection):
        self.driver = connection
        self.said = []

    def tell(self, notice):
        self.said.append(notice.text)


class Tried:
    """Every candidate of a fit, before any is screened out. It needs no service."""

    def __init__(self, connection, source="examples", related="auto", **arguments):
        self._link = _Link(connection)
        self._db = db = Psycopg(self._link, None)
        self._source = source
        arguments = {"target": "outcome", "time_col": "as_of"} | arguments
        exclude = arguments.pop("exclude", None)
        given = DataArguments(exclude=own_exclusions(exclude), **arguments)
        task = task_named(None)
        with db.transaction():
            relation = Relation.named(db, source)
            layout, _ = training_layout(db, relation, given, task)
            layout, _ = with_time(db, relation, task, given, layout, Preparation())
            chooser = FeatureChooser(db, relation, layout, read_listing(db, related, exclude))
            self.related = chooser.candidates().related or Related()
        self.names = [feature.name for feature in self.related.features]
        self.labels = {feature.path.label for feature in self.related.features}
        self.said = "\n".join(self._link.said)

    def values(self):
        """For each example in the table's order, its features by their names."""
        db = self._db
        aliases = [f"f{number}" for number in range(len(self.names))]
        with db.transaction():
            examples = examples_in(db, Relation.named(db, self._source), self.related)
            found = db.query(features_query(self.related, examples, aliases, {}))
        return [dict(zip(self.names, row.values(), strict=True)) for row in found]


def forge(db, model, change):
    """Let `change` edit the JSON of the winner's related features, as its owner could."""
    tree = blobs.unpack("model", value(db, f"SELECT model_weights FROM {model} WHERE is_best"))
    change(tree["card"]["layout"]["related"])
    tree.pop("checksum", None)
    db.execute(f"UPDATE {model} SET model_weights = %s WHERE is_best", [blobs.pack(tree)])
