"""The reference has every function, argument, command, option and error."""

import re

import pytest
import typer.main

from pg_automl.admin.cli import app
from pg_automl.common.errors import AutomlError
from pg_automl.common.routines import forms_of
from tests.support.manual import ROOT
from tests.support.sql import rows

PAGE = (ROOT / "docs/reference.md").read_text()
COMMANDS = typer.main.get_command(app).commands


def documented_arguments(name):
    """The words of the routine's signatures; for automl_fit, of its tables' first columns too."""
    text = " ".join(re.findall(rf"^(?:CALL )?{name}\(([^()]*)\)", PAGE, re.MULTILINE))
    if name == "automl_fit":
        section = PAGE.partition("## automl_fit")[2].partition("### Output tables")[0]
        text += " ".join(re.findall(r"^\| (`[^|]*)", section, re.MULTILINE))
    if "then those below" in text:
        text += PAGE.rpartition("then those below)")[2].partition("```")[0]
    borrowed = [documented_arguments(other) for other in re.findall(r"arguments of (\w+)", text)]
    return set(re.findall(r"\w+", text)).union(*borrowed)


def test_every_function_and_view_of_the_extension(db):
    routines = rows(
        db,
        """SELECT proname AS name, obj_description(p.oid, 'pg_proc') AS comment,
                  coalesce(proargnames[1:pronargs], '{}') AS arguments
        FROM pg_proc p JOIN pg_depend d ON d.objid = p.oid AND d.deptype = 'e'
        JOIN pg_extension e ON e.oid = d.refobjid AND extname = 'pg_automl'
        WHERE proname !~ '^_'""",
    )
    assert len(routines) > 40
    for name, comment, arguments in routines:
        assert comment, name
        assert documented_arguments(name) and {*arguments} <= documented_arguments(name), name
    views = rows(db, "SELECT viewname FROM pg_views WHERE viewname ~ '^automl_'")
    assert views and all(f"`{name}`" in PAGE for (name,) in views)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_option(name):
    (usage,) = re.findall(rf"^\| `{name}(?: ([^`]*))?` \|", PAGE.partition("## Commands")[2], re.M)
    if "SERVICE OPTIONS" in usage:
        usage += " ".join(re.findall(r"^\| (`--[^|]*)", PAGE, re.MULTILINE))
    known = set(re.findall(r"--[\w-]+", usage))
    for form in forms_of(f"automl_{name}") if "SQL ARGUMENTS" in usage else ():
        known |= {"--" + argument.name.replace("_", "-") for argument in form.arguments}
    parameters = COMMANDS[name].params
    assert {flag for each in parameters for flag in each.opts if flag.startswith("--")} <= known
    assert all(parameter.help for parameter in parameters)


def test_every_error():
    listed = re.findall(r"^\| (\w{5}) \| [^|]+ \| [^|]+ \|$", PAGE.partition("## Errors")[2], re.M)
    assert listed == sorted(
        {kind.sqlstate for kind in [AutomlError, *AutomlError.__subclasses__()]}
    )
