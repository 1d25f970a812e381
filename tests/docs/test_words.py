"""One word has one meaning, so no two classes of the source share a name."""

import ast
import collections
from pathlib import Path

import pg_automl


def test_class_names_are_unique():
    root = Path(pg_automl.__file__).parent
    places = collections.defaultdict(list)
    for path in sorted(root.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(str(path.relative_to(root)))
    assert len(places) > 100
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
