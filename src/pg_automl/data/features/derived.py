"""What a fit makes of dates, text, tags and JSON, for a probe to see what a model will."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from pg_automl.data.encoder import Encoder
from pg_automl.data.features.encoding import RowEncoder
from pg_automl.data.kinds.base import Completed
from pg_automl.data.preprocessor import Preprocessor
from pg_automl.data.spool import Spool


def derived_numbers(spool: Spool, completed: Sequence[Completed], rows: np.ndarray) -> np.ndarray:
    """(rows, numbers), for some training rows of the spool."""
    wanted = [
        each
        for each in completed
        if each.item.kind in ("time", "text", "tags") or each.item.path is not None
    ]
    encoder, columns = (
        Encoder("", tuple(each.item for each in wanted), ()),
        spool.features,
    )
    fields = RowEncoder(encoder, spool.layout).encode(len(rows), lambda n: columns[n].at(rows))
    for each in wanted:
        if each.encode_rows:
            fields[each.item.field][:, encoder.span(each.item)] = each.encode_rows(rows)[0]
    raw = (torch.from_numpy(fields[name]) for name in ("scalars", "vectors"))
    return np.hstack([Preprocessor(encoder).numbers(*raw).numpy(), fields["codes"]])
