"""Images: telling discs, rings, squares and crosses apart, then using the model in torch.

The pictures are generated here. Each is a 2-D array in one column.

    python examples/images.py "$(pg-automl dsn)"

Each run replaces the schema example_images.
"""

import argparse

import numpy as np
import psycopg

from pg_automl.client import AutoML

SHAPES = ("disc", "ring", "square", "cross")
SIDE = 20


def picture(rng: np.random.Generator, shape: str) -> np.ndarray:
    centre, size = rng.uniform(7, SIDE - 8, (2, 1, 1)), rng.uniform(4, 7)
    y, x = np.abs(np.indices((SIDE, SIDE)) - centre) / size
    inside = {
        "disc": np.hypot(x, y) < 1,
        "ring": np.abs(np.hypot(x, y) - 0.8) < 0.2,
        "square": np.maximum(x, y) < 0.9,
        "cross": (np.minimum(x, y) < 0.3) & (np.maximum(x, y) < 1),
    }[shape]
    return rng.normal(60 + 130 * inside, 25).clip(0, 255).astype(int)


def create_tables(dsn: str, rng: np.random.Generator, count: int) -> None:
    with psycopg.connect(dsn) as db:
        db.execute("""
            DROP SCHEMA IF EXISTS example_images CASCADE;
            CREATE SCHEMA example_images;
            SET search_path = example_images;
            CREATE TABLE pictures (id int PRIMARY KEY, shape text, pixels smallint[]);
            COMMENT ON TABLE pictures IS 'Generated data';
            CREATE VIEW known AS SELECT * FROM pictures WHERE id % 5 > 0;
            CREATE VIEW unseen AS SELECT * FROM pictures WHERE id % 5 = 0""")
        with db.cursor().copy("COPY pictures FROM STDIN") as copy:
            for index in range(count):
                shape = SHAPES[index % len(SHAPES)]
                copy.write_row([index, shape, picture(rng, shape).tolist()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("dsn")
    parser.add_argument("--budget", help="automl_params, such as R=9")
    parser.add_argument("--pictures", type=int, default=1500)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    create_tables(options.dsn, rng, options.pictures)

    with AutoML(options.dsn) as automl:
        automl.fit(
            "example_images.known", "example_images.model", target="shape",
            automl_params=options.budget, random_state=0,
        )  # fmt: skip
        for score in automl.evaluate("example_images.model", "example_images.unseen"):
            if score.metric == "accuracy":
                print(f"accuracy {score.value:.3f} on pictures that the search never saw")
        model = automl.load("example_images.model")

    # The model is now a torch.nn.Module, and needs no database.
    answers = model.predict({"pixels": picture(rng, shape)} for shape in SHAPES)
    for shape, answer in zip(SHAPES, answers, strict=True):
        print(f"a new {shape} is taken for a {answer['shape']} ({answer['confidence']:.0%})")


if __name__ == "__main__":
    main()
