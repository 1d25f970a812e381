"""A fit's preparation alone, in this process."""

import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from pg_automl.common.layout import Column, Layout, Preparation
from pg_automl.data.shards import record_type
from pg_automl.data.spool import Spool
from tests.support.training import packed, preparer_of


def prepare(
    features,
    targets,
    *,
    weight=None,
    group=None,
    time=None,
    validation=0,
    folds=1,
    integers=(),
    folder=None,
    **how,
):
    """Columns are dicts of sequences, whose last `validation` rows are a validation table.

    `integers` names the features of a whole-number type. The shards are kept if given a `folder`.
    Returns the `manifest`, its `encoder`, the `records` in order, and `notices` and `warnings`.
    """
    given = {"group": group, "weight": weight, "time": time}
    roles = {name: values for name, values in given.items() if values is not None}
    everything = features | targets | roles
    columns = {name: Column(name, packed(values)[0]) for name, values in everything.items()}
    columns |= {name: replace(columns[name], kind="integer") for name in integers}
    layout = Layout(
        tuple(map(columns.get, features)),
        tuple(map(columns.get, targets)),
        chosen=False,
        validation=validation > 0,
        **{name: columns[name] for name in roles},
    )
    rows = len(next(iter(everything.values()))) - validation
    with tempfile.TemporaryDirectory() as name:
        folder = folder or Path(name)
        spool = Spool(layout, folder / "spool")
        for part, span in (("rows", slice(rows)), ("validation", slice(rows, None))):
            chunk = [packed(values[span]) for values in everything.values() if len(values[span])]
            if chunk:
                _, encodings, buffers = zip(*chunk, strict=True)
                spool.append(part, rows if part == "rows" else validation, encodings, buffers)
        preparer = preparer_of(spool, Preparation(**how))
        preparer.describe(folds)
        manifest = preparer.write(folder, lambda: None)
        kind = record_type(manifest.encoder)
        records = np.concatenate([np.fromfile(folder / s.name, kind) for s in manifest.shards])
    return SimpleNamespace(
        manifest=manifest,
        encoder=manifest.encoder,
        records=records[np.argsort(records["place"])],
        notices="\n".join(notice.text for notice in preparer.notices if not notice.warning),
        warnings="\n".join(notice.text for notice in preparer.notices if notice.warning),
    )
