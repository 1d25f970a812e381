from pg_automl.migrations.typed_text import allow_words


def test_only_a_typed_column_that_had_missing_values_takes_words_for_null():
    inputs = [
        {"state": {"decimal": "."}, "flagged": True},
        {"state": {"zoned": False}, "flagged": False},
        {"state": {}, "flagged": True},
    ]
    allow_words({"encoder": {"inputs": inputs}}, 2)
    assert [item["state"].get("words") for item in inputs] == [True, False, None]
