"""A fit's preparation alone, in this process."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from pg_automl.common.layout import Column, Layout, Preparation
from pg_automl.data.preparing import Preparer
from pg_automl.data.shards import record_type
from pg_automl.data.spool import Spool
from tests.support.training import packed


def prepare(features, targets, *, weight=None, group=None, validation=0, folds=1, **how):
    """Columns are dicts of sequences, whose last `validation` rows are a validation table.

    Returns the `encoder`, the shards' `records` in order, and the `notices` and `warnings`.
    """
    roles = {k: v for k, v in {"group": group, "weight": weight}.items() if v is not None}
    everything = features | targets | roles
    columns = {name: Column(name, packed(values)[0]) for name, values in everything.items()}
    layout = Layout(
        tuple(map(columns.get, features)), tuple(map(columns.get, targets)),
        group=columns.get("group"), weight=columns.get("weight"),
        chosen=False, validation=validation > 0,
    )  # fmt: skip
    rows = len(next(iter(everything.values()))) - validation
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        spool = Spool(layout, folder / "spool")
        for part, span in (("rows", slice(rows)), ("validation", slice(rows, None))):
            if chunk := [packed(v[span]) for v in everything.values() if len(v[span])]:
                _, encodings, buffers = zip(*chunk, strict=True)
                spool.append(part, rows if part == "rows" else validation, encodings, buffers)
        preparer = Preparer(spool, Preparation(**how), seed=0)
        preparer.describe(folds)
        manifest = preparer.write(folder, lambda: None)
        kind = record_type(manifest.encoder)
        records = np.concatenate([np.fromfile(folder / s.name, kind) for s in manifest.shards])
    return SimpleNamespace(
        encoder=manifest.encoder,
        records=records[np.argsort(records["place"])],
        notices="\n".join(notice.text for notice in preparer.notices if not notice.warning),
        warnings="\n".join(notice.text for notice in preparer.notices if notice.warning),
    )
