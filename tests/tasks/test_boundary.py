"""Outside `tasks/`, code asks a task what it needs, and never which task it is."""

import ast
import subprocess
import sys

import pytest

from pg_automl.admin.release import PACKAGE, Release, Site
from pg_automl.tasks import TASKS, task_named
from pg_automl.tasks.workflow import Workflow, workflow_of

MAY_KNOW_TASKS = ("tasks", "migrations")
TASK_CLASSES = {type(task_named(name)).__name__ for name in (*TASKS, None)} - {"Embedding"}
"""torch has an Embedding too."""
NAMES = [name for name in TASKS if name != "embedding"]
"""That word is also a goal of a family, and the name of an output."""


def is_task(node):
    name = getattr(node, "attr", None) or getattr(node, "id", "")
    named = isinstance(node, ast.Attribute) and name == "name" and is_task(node.value)
    keyed = isinstance(node, ast.Subscript) and getattr(node.slice, "value", None) == "task"
    return name.lstrip("_") == "task" or named or keyed


def names_a_task(node):
    return any(getattr(part, "value", None) in list(TASKS) for part in ast.walk(node))


def questions(source):
    """Return the lines that compare a task with a name, look one up, or test its class."""
    lines = []
    nodes = list(ast.walk(ast.parse(source)))
    labels = [argument for node in nodes if isinstance(node, ast.Call) for argument in node.args]
    for node in nodes:
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            by_table = isinstance(node.ops[0], ast.In | ast.NotIn) and is_task(node.left)
            asks = by_table or (any(map(is_task, sides)) and names_a_task(node))
        elif isinstance(node, ast.Subscript):
            asks = is_task(node.slice)
        elif isinstance(node, ast.Match):
            asks = is_task(node.subject)
        elif isinstance(node, ast.alias):
            asks = node.name in TASK_CLASSES
        else:
            asks = isinstance(node, ast.Constant) and node.value in NAMES and node not in labels
        if asks:
            lines.append(node.lineno)
    return lines


@pytest.mark.parametrize(
    "line",
    [
        'encoder.task == "embedding"',
        'self._task.name != "embedding"',
        'plan["task"] in DERIVED',
        "FUNCTIONS[opened.task]",
        'kind = "regression"',
        "from pg_automl.tasks.forecast.task import Forecast",
    ],
)
def test_a_question_is_noticed(line):
    assert questions(line)


def test_nothing_outside_asks_which_task_it_has():
    paths = [path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py")]
    found = [
        f"{path}:{line}"
        for path in paths
        if path.parts[0] not in MAY_KNOW_TASKS
        for line in questions((PACKAGE / path).read_text())
    ]
    assert found == []


@pytest.mark.parametrize("name", TASKS)
def test_a_task_has_its_name_and_a_workflow(name):
    task = task_named(name)
    assert task.name == name and isinstance(workflow_of(task), Workflow)


def test_the_backend_loads_every_task_with_the_standard_library_alone(tmp_path):
    Release().write_library(tmp_path / "library", Site("", ""))
    code = "from pg_automl.tasks import *; print(*(task_named(n).name for n in TASKS))"
    command = [sys.executable, "-S", "-c", code]
    loaded = subprocess.check_output(command, cwd=tmp_path / "library", text=True)
    assert loaded.split() == list(TASKS)
