"""Learning on the segments while a fit is prepared, before it has any shards."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from pg_automl.data.encoder import Encoder
from pg_automl.data.lessons import Lesson, Result
from pg_automl.data.shards import Manifest
from pg_automl.service import inference
from pg_automl.service.cluster.proxy import DaskTask
from pg_automl.service.cluster.segment import Context
from pg_automl.service.cluster.workload import Workload
from pg_automl.service.progress import RunningFit
from pg_automl.service.session import Session
from pg_automl.service.store import Store

_NO_SHARDS = Manifest(Encoder("", (), ()), ())


class SessionSegments:
    """Implements `data.lessons.Segments`."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def learn(
        self, save: Callable[[Path], None], lessons: Sequence[Lesson[Result]]
    ) -> list[Result]:
        """Run each lesson on a segment, on the file that `save` writes.

        They get a folder of their own, since a segment reads a folder's manifest only once.
        """
        session = self._session
        dispatcher = session.service.dispatcher
        proxies, _ = dispatcher.segments_for(False, session.check)
        with contextlib.ExitStack() as cleanup:
            store = Store(session.service.scratch)
            cleanup.callback(store.close)
            workload = Workload(store, _NO_SHARDS, None, False, proxies)
            cleanup.callback(dispatcher.withdraw, workload)
            fit = session.find(RunningFit)
            if fit:
                workload.owner = fit.owner
            name = uuid.uuid4().hex
            save(store.path(name))
            calls = [DaskTask(_learn, (lesson, name), [name]) for lesson in lessons]
            return list(inference.each(session, calls, workload))


def _learn(context: Context, lesson: Lesson[Result], name: str) -> Result:
    return lesson(context.dataset.folder / name, context.check)
