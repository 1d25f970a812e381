"""Iris rows, small Keras models, and calling the extension as MADlib scripts do."""

import json

import numpy as np
import psycopg
import pytest
import safetensors.numpy
from psycopg import sql
from psycopg.rows import dict_row
from sklearn.datasets import load_iris

SPECIES = ["setosa", "versicolor", "virginica"]
COMPILE = "loss='categorical_crossentropy', optimizer='Adam(lr=0.03)', metrics=['accuracy']"
FIT = "batch_size=32, epochs=1"
COMPILE_GRID = """{'loss': ['categorical_crossentropy'], 'metrics': ['accuracy'],
    'optimizer_params_list': [{'optimizer': ['Adam'], 'lr': [0.001, 0.1, 'log']}]}"""
FIT_GRID = "{'batch_size': [32, 64], 'epochs': [1]}"


def dense(*units, inputs=4, last="softmax", frozen=0):
    """A Sequential model as Keras 2.1.6 wrote it, with its first `frozen` layers frozen."""
    layers = [
        {"units": width, "activation": "relu", "trainable": index >= frozen}
        for index, width in enumerate(units)
    ]
    layers[0]["batch_input_shape"] = [None, inputs]
    layers[-1]["activation"] = last
    config = [{"class_name": "Dense", "config": layer} for layer in layers]
    return json.dumps({"class_name": "Sequential", "keras_version": "2.1.6", "config": config})


class Script:
    """`script.f(a, b=c)` runs `SELECT madlib.f(a, b => c)`, with its arguments as literals."""

    def __init__(self, connection, schema="madlib"):
        self.connection, self._schema = connection, schema

    def __getattr__(self, function):
        def call(*arguments, **named):
            parts = [_literal(value) for value in arguments]
            parts += [sql.SQL(f"{key} => {{}}").format(_literal(v)) for key, v in named.items()]
            query = sql.SQL(f"SELECT * FROM {self._schema}.{function}({{}})")
            return self.rows(query.format(sql.SQL(", ").join(parts)))

        return call

    def run(self, query, values=None):
        self.connection.execute(query, values)

    def rows(self, query, values=None):
        return self.connection.cursor(row_factory=dict_row).execute(query, values).fetchall()

    def row(self, table):
        (only,) = self.rows(f"TABLE {table}")
        return only

    def column(self, query):
        return [row[0] for row in self.connection.execute(query)]

    def value(self, query):
        (only,) = self.column(query)
        return only

    def columns(self, table):
        """As `name type`, with text for varchar, which scripts cannot tell apart."""
        found = self.column(
            "SELECT attname || ' ' || format_type(atttypid, NULL) FROM pg_attribute"
            f" WHERE attrelid = '{table}'::regclass AND attnum > 0 ORDER BY attnum"
        )
        return [column.replace("character varying", "text") for column in found]

    def tables(self):
        return set(self.column("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"))

    def refuses(self, message, function, *arguments, **named):
        """The call fails with `message`, as an error of ours, and leaves no table."""
        before = self.tables()
        with pytest.raises(psycopg.Error, match=message) as caught, self.connection.transaction():
            getattr(self, function)(*arguments, **named)
        assert caught.value.sqlstate not in ("XX000", "42883") and "Traceback" not in str(
            caught.value
        )
        assert self.tables() == before
        return caught.value


def _literal(value):
    if isinstance(value, float):
        return sql.SQL(repr(value))
    return sql.Literal(value)


def load_iris_rows(connection):
    connection.execute("CREATE TABLE iris_data (id int, attributes numeric[], class_text varchar)")
    iris = load_iris()
    with connection.cursor().copy("COPY iris_data FROM STDIN") as copy:
        for index, (values, label) in enumerate(zip(iris.data.tolist(), iris.target, strict=True)):
            copy.write_row([index + 1, values, SPECIES[label]])


def names(text):
    return text.split()


def weights_of(blob):
    """A stored model of Dense layers, in Keras's flat layout."""
    tensors = safetensors.numpy.load(blob)
    layers = sorted(name.removesuffix("kernel") for name in tensors if name.endswith("kernel"))
    parts = [tensors[layer + part].ravel() for layer in layers for part in ("kernel", "bias")]
    return np.concatenate(parts)
