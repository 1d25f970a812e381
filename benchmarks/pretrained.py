"""A pretrained backbone against training from scratch, on a few hundred images and one budget.

    apt-get install dataset-fashion-mnist tuxpaint-stamps-default
    python benchmarks/pretrained.py DATA_FOLDER [--only stamps fashion digits]

DATA_FOLDER is the one that accuracy.py takes. Both fits get the same PNG files and the same call.
"""

from __future__ import annotations

import argparse
import collections
import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import psycopg
from PIL import Image
from sklearn.model_selection import train_test_split

from pg_automl.models.pretrained.hub import Hub
from sandboxes import temporary_sandbox
from suites import ours
from suites.results import describe_shares, machine

Labelled = list[tuple[bytes, str]]
TRAINING_ROWS, TEST_ROWS, DRAWN_ROWS, LEAST_STAMPS = 300, 300, 2000, 30


def stamps(options: argparse.Namespace) -> Labelled:
    """Tux Paint's photographs and drawings, of many sizes, by the folder that each is filed in."""
    root = options.share / "tuxpaint/stamps"
    files = sorted(file for file in root.glob("*/**/*.png") if "mirror" not in file.stem)
    subjects = {file: file.relative_to(root).parts[0] for file in files}
    sizes = collections.Counter(subjects.values())
    return [(f.read_bytes(), name) for f, name in subjects.items() if sizes[name] >= LEAST_STAMPS]


def fashion(options: argparse.Namespace) -> Labelled:
    def read(part: str, header: int) -> np.ndarray:
        file = options.share / f"datasets/fashion-mnist/t10k-{part}-ubyte.gz"
        return np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header)

    return as_files(read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8))


def digits(options: argparse.Namespace) -> Labelled:
    rows = pd.read_csv(options.data / "mnist_5k/samples.csv.gz", nrows=DRAWN_ROWS)
    levels = [text.replace("{", "").replace("}", "").split(",") for text in rows.pixels]
    return as_files(np.array(levels, np.uint8).reshape(-1, 28, 28), rows.digit.to_numpy())


def as_files(images: np.ndarray, labels: np.ndarray) -> Labelled:
    found = []
    for image, label in zip(images[:DRAWN_ROWS], labels, strict=False):
        Image.fromarray(image).save(file := io.BytesIO(), "PNG")
        found.append((file.getvalue(), f"class {label}"))
    return found


def load(db: psycopg.Connection, images: Labelled, seed: int) -> None:
    parts = train_test_split(
        images, train_size=TRAINING_ROWS, test_size=TEST_ROWS, random_state=seed,
        stratify=[label for _, label in images],
    )  # fmt: skip
    for table, rows in zip(("train", "test"), parts, strict=True):
        db.execute(f"DROP TABLE IF EXISTS {table}")
        db.execute(f"CREATE TABLE {table} (id serial PRIMARY KEY, image bytea, label text)")
        db.cursor().executemany(f"INSERT INTO {table} (image, label) VALUES (%s, %s)", rows)


def measure(db: psycopg.Connection, options: argparse.Namespace, network: str | None) -> str:
    call = {"target": "label", "max_seconds": options.max_seconds, "random_state": options.seed}
    seconds = ours.fit(db, call | {"pretrained": network})
    query = "SELECT metric, value FROM automl_evaluate('model', 'test') WHERE class IS NULL"
    scores = dict(db.execute(query).fetchall())
    return (
        f"  {network or 'from scratch':24}{scores['accuracy']:6.1%} in {seconds:4.1f} s"
        f" (a constant guess {scores['baseline_accuracy']:.1%});"
        f" {describe_shares(ours.composition(db))}"
    )


def print_warning(notice: psycopg.errors.Diagnostic) -> None:
    if notice.severity_nonlocalized == "WARNING" or "fine-tun" in (notice.message_primary or ""):
        print(f"    {notice.message_primary}")


def main() -> None:
    sets = {read.__name__: read for read in (stamps, fashion, digits)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--share", type=Path, default=Path("/usr/share"), help="Debian's files")
    parser.add_argument("--only", nargs="+", choices=sets, default=list(sets))
    parser.add_argument("--network", default="facebook/dinov2-small")
    parser.add_argument("--max-seconds", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("{processor}, {cores} cores".format_map(machine()))
    Hub([options.network]).fetch(options.network, lambda: None)  # so no fit waits for the download
    with (
        temporary_sandbox(allow_pretrained=[options.network]) as sandbox,
        psycopg.connect(sandbox.dsn, autocommit=True) as db,
    ):
        db.add_notice_handler(print_warning)
        for name in options.only:
            images = sets[name](options)
            print(f"{name}: {len({label for _, label in images})} classes", flush=True)
            load(db, images, options.seed)
            for network in (None, options.network):
                print(measure(db, options, network), flush=True)


if __name__ == "__main__":
    main()
