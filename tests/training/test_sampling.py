import torch

from pg_automl.training.sampling import Memo, Sample
from tests.support.recipes import classes_rig


def test_a_sample_is_bounded_seeded_and_from_every_shard(tmp_path):
    rig = classes_rig(tmp_path, shard_bytes=4500)
    sample, again, other = (Sample(rig.dataset, seed, 0, 40) for seed in (1, 1, 2))
    places = sample.places().tolist()
    assert len(sample) == len(set(places)) == 40
    assert places == again.places().tolist() != other.places().tolist()
    expected = []
    for shard in map(rig.dataset.shard, range(4)):
        own = [unit for unit in shard.training(0) if shard.places[unit] in places]
        assert 8 <= len(own) <= 12
        expected.append(shard.targets(own))
    assert torch.equal(
        torch.cat([batch.targets for batch in sample.batches()]), torch.cat(expected)
    )
    assert len(Sample(rig.dataset, 1, 0, 1000)) == 160
    assert len(Sample(rig.dataset, 1, 0, 1000, held_out=True)) == 40


def test_the_memo_forgets_what_was_used_longest_ago():
    memo = Memo(10)
    memo.put("a", 1, 4)
    memo.put("b", 2, 4)
    memo.get("a")
    memo.put("c", 3, 4)
    assert list(map(memo.get, "abc")) == [1, None, 3]
    memo.put("d", 4, 99)
    assert list(map(memo.get, "acd")) == [None, None, 4]
