"""Commands for an existing server."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from pg_automl.admin import check as checks
from pg_automl.admin import installer, requirements, system
from pg_automl.admin import systemd as units
from pg_automl.admin.cli import common
from pg_automl.admin.release import Release
from pg_automl.common.errors import InvalidParameter

commands = typer.Typer()
_PANEL = "An existing server, from its own machine"

# Never the sandbox by default: `up` manages that one's files.
Dsn = Annotated[
    str, typer.Option(envvar="PG_AUTOML_DSN", help="A superuser's connection to the database.")
]
PgConfig = Annotated[
    Path | None,
    typer.Option(help="Put the files where this pg_config says. Default: ask the server."),
]


@commands.command(rich_help_panel=_PANEL)
def install(
    dsn: Dsn,
    schema: Annotated[
        str | None, typer.Option(help="The extension's schema, created if need be.")
    ] = None,
    pg_config: PgConfig = None,
    socket: common.Socket = None,
    systemd: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write systemd units: FILE, and the runner's."),
    ] = None,
    allow_pretrained: common.AllowPretrained = None,
) -> None:
    """Write the extension's files, and create it in a database."""
    if allow_pretrained and not systemd:
        raise InvalidParameter(
            "--allow-pretrained goes into the systemd unit, and there is no --systemd",
            "Give it to `pg-automl serve` instead.",
        )
    release = Release()
    with installer.connect(dsn) as db:
        site = installer.install(
            db, release, schema, pg_config, socket, systemd, allow_pretrained or ()
        )
        if requirements.is_standby(db):
            print(f"Wrote the files of pg_automl {release.version} for this standby.")
            print("Run this again after each install or upgrade on the primary.")
            print(f"Predictions need a service here. {site.start_hint}")
            return
        print(f"Database {db.info.dbname} has pg_automl {release.version}.")
        runner = system.command_line("runner", "--dsn", installer.runner_dsn(db))
        if systemd:
            runner_file = units.runner_file(systemd, db.info.dbname)
            runner = f"sudo systemctl enable --now {runner_file.absolute()}"
        account = installer.Host.of(db, pg_config).user.name
        rules = installer.runner_rules(db, account)
    print(f"Fits need the service. {site.start_hint}")
    if systemd:
        print(f"To start it at boot too: `sudo systemctl enable {systemd.absolute()}`.")
    print("To let a role train: `GRANT automl_user TO name`.")
    print(f"Background jobs need a runner. Start it with `{runner}`.")
    print(f"It logs in as each job's owner. If it runs as {account}, these lines allow that:")
    for name, lines in rules.items():
        for line in lines:
            print(f"    {name + ':':15}{line}")


@commands.command(rich_help_panel=_PANEL)
def upgrade(dsn: Dsn, pg_config: PgConfig = None) -> None:
    """Bring a database's extension to this version. Models, views and grants stay."""
    release = Release()
    with installer.connect(dsn) as db:
        before = installer.upgrade(db, release, pg_config)
        if before:
            print(f"Upgraded pg_automl from {before} to {release.version}.")
            print("Now restart the service, so that it runs the same version.")
        else:
            print(f"pg_automl {release.version} is up to date.")


@commands.command(rich_help_panel=_PANEL)
def uninstall(
    dsn: Dsn,
    purge: Annotated[
        bool, typer.Option("--purge", help="Also remove its files, if no database needs them.")
    ] = False,
    pg_config: PgConfig = None,
) -> None:
    """Drop the extension from a database. Models and all other tables stay."""
    with installer.connect(dsn) as db:
        if installer.uninstall(db):
            print(f"Dropped pg_automl from database {db.info.dbname}. Every table was kept.")
        else:
            print(f"Database {db.info.dbname} does not have pg_automl.")
        if purge:
            installer.purge(db, dsn, pg_config)
            print("Removed its files.")


@commands.command(rich_help_panel=_PANEL)
def check(dsn: common.Dsn = None) -> None:
    """Say what keeps a database from running fits, and how to mend it."""
    dsn = common.resolve_dsn(dsn)
    with installer.connect(dsn) as db:
        findings = list(checks.examine(db, dsn, Release()))
    for finding in findings:
        print(f"{finding.verdict:8} {finding.text}")
        if finding.remedy:
            print(f"{'':8} {finding.remedy}")
    if any(finding.verdict == "problem" for finding in findings):
        raise typer.Exit(1)
