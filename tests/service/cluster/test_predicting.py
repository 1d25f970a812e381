from types import SimpleNamespace

import numpy as np
import pytest

from pg_automl.hyperparameters.config import Architecture
from pg_automl.inference.model import MemberCard, ModelCard, pack_model
from pg_automl.scoring.functions import CustomFunctions
from pg_automl.service.cluster import predicting, segment
from pg_automl.service.operations import predicting as operations
from pg_automl.service.store import Store
from tests.support.recipes import classes_rig
from tests.support.training import config


def test_a_shard_in_many_slices_gives_what_it_does_in_one(tmp_path):
    rig = classes_rig(tmp_path)
    card = ModelCard(rig.manifest.encoder, rig.plan.layout, (MemberCard(Architecture("mlp")),))
    (tmp_path / "model").write_bytes(pack_model(card, [rig.weights(rig.train([config()], 1)[0])]))
    context = segment.Context(rig.dataset, None, CustomFunctions({}))
    rig.dataset.scoring_batch = 16

    def finish(function, seconds, *arguments):
        progress = predicting.ShardProgress()
        while not progress.finished:
            progress = function(context, 0, "model", progress, seconds, *arguments)
        return progress

    sliced, whole = (finish(predicting.predict, seconds).blobs for seconds in (0, 1e9))
    assert (len(sliced), len(whole)) == (13, 1)
    assert (
        b"".join((tmp_path / n).read_bytes() for n in sliced) == (tmp_path / whole[0]).read_bytes()
    )
    sums = (finish(predicting.score, seconds, 0, ["loss"], False).sums for seconds in (0, 1e9))
    np.testing.assert_equal(*sums)


@pytest.mark.parametrize(
    ("family", "asked", "expected"),
    [("mlp", None, None), ("trees", None, False), ("trees", True, True), ("mlp", False, False)],
)
def test_only_networks_are_sent_to_the_gpus_unasked(tmp_path, family, asked, expected):
    rig = classes_rig(tmp_path, family=family)
    card = ModelCard(rig.manifest.encoder, rig.plan.layout, (MemberCard(Architecture(family)),))
    blob = pack_model(card, [rig.weights(rig.train([config()], 1)[0])])
    requests = []

    def segments_for(use_gpus, check):
        requests.append(use_gpus)
        return [], False

    service = SimpleNamespace(dispatcher=SimpleNamespace(segments_for=segments_for))
    session = SimpleNamespace(store=Store(tmp_path), service=service, check=None, put=id)
    operations.Opened(session, blob).distribute(rig.manifest, asked)
    assert requests == [expected]
