"""A Keras model takes a column of image files as one of its inputs."""

import json

from tests.support.pictures import create_bars
from tests.support.sql import call, value


def test_it_reads_a_column_of_png_files(db):
    create_bars(db, count=40)
    layers = [
        {"class_name": "Flatten", "config": {}},
        {"class_name": "Dense", "config": {"units": 1}},
    ]
    model = {"class_name": "Sequential", "keras_version": "2.1.6", "config": layers}
    call(db, "load_model", "library", json.dumps(model))
    stored = {"model_arch_table": "library", "model_id_list": "{1}"}
    search = {"automl_params": "R=3, skip_last=1", "random_state": 0}
    call(db, "automl_fit", "bars", "m", target="y", exclude="x, side", **stored, **search)
    assert value(db, "SELECT independent_varname FROM m_summary") == ["photo"]
