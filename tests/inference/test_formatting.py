import json

import numpy as np

from pg_automl.inference.formatting import share_lines


def test_probabilities_are_written_to_nine_places_between_any_text():
    rows = np.vstack([np.random.default_rng(0).random((200, 2)), [[0, 1], [1 - 1e-12, 4e-10]]])
    lines = share_lines(['{"żółć %s":', ',"0.000000000":', "}"], rows).split("\n")
    assert lines == [f'{{"żółć %s":{a:.9f},"0.000000000":{b:.9f}}}' for a, b in rows]
    assert json.loads(lines[-1]) == {"żółć %s": 1, "0.000000000": 0}
    assert share_lines(["", ""], np.empty((0, 1))) == ""
