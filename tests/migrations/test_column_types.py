import pytest

from pg_automl.common import serial
from pg_automl.common.layout import Layout
from pg_automl.migrations.column_types import name_time_types


@pytest.mark.parametrize(
    ("spelt", "base"),
    [
        ("date", "date"),
        ("timestamp without time zone", "timestamp"),
        ("timestamp(3) with time zone", "timestamptz"),
        ("time with time zone", "timetz"),
        ("interval day to second(2)", "interval"),
        ("public.birthday", None),
    ],
)
def test_a_time_column_of_format_1_gets_its_base_type(spelt, base):
    stored = {"layout": {"features": [{"name": "t", "kind": "time", "type": spelt}]}}
    name_time_types(stored, 1)
    assert serial.load(Layout, stored["layout"]).features[0].time_type == base
