"""Getting a PostgreSQL, where the machine's own will not do."""

import hashlib
import subprocess

import pytest

from pg_automl.admin import debian, provision, system
from pg_automl.common.errors import WrongState


def test_with_no_way_to_fetch_one_the_remedy_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(WrongState, match="found no PostgreSQL 9") as raised:
        provision.find(system.Account("nobody", 65534, 65534), major=9)
    assert "PG_AUTOML_PG_CONFIG" in raised.value.hint


@pytest.mark.skipif(not debian.available(), reason="needs apt")
def test_apt_is_given_lists_of_its_own_when_the_system_has_none(monkeypatch, tmp_path):
    repository, empty = tmp_path / "repository", tmp_path / "empty"
    repository.mkdir()
    (empty / "partial").mkdir(parents=True)
    depends = {"postgresql-plpython3-16": "libneeded, libllvm1", "postgresql-16": "libneeded"}
    names = [*depends, "postgresql-client-16", "postgresql-plpython3-9", "libneeded", "libllvm1"]
    index = ""
    for name in names:
        control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: x\nDescription: x\n"
        control += f"Depends: {depends[name]}\n" if name in depends else ""
        (tmp_path / name / "DEBIAN").mkdir(parents=True)
        (tmp_path / name / "DEBIAN").chmod(0o755)
        (tmp_path / name / "DEBIAN/control").write_text(control)
        (tmp_path / name / name).touch()
        package = repository / f"{name}.deb"
        subprocess.run(["dpkg-deb", "-b", tmp_path / name, package], check=True)
        digest = hashlib.sha256(package.read_bytes()).hexdigest()
        index += f"{control}Filename: {package.name}\nSize: {package.stat().st_size}\n"
        index += f"SHA256: {digest}\n\n"
    (repository / "Packages").write_text(index)
    (tmp_path / "sources.list").write_text(f"deb [trusted=yes] copy:{repository} ./\n")
    (tmp_path / "status").touch()
    (tmp_path / "apt.conf").write_text(
        f'Dir::Etc::SourceList "{tmp_path}/sources.list"; Dir::Etc::SourceParts "{empty}";\n'
        f'Dir::State::Lists "{empty}"; Dir::State::status "{tmp_path}/status";\n'
        f'Dir::Cache "{tmp_path}";\n'
    )
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))

    debian.unpack(tmp_path / "tree")

    unpacked = {path.name for path in (tmp_path / "tree").iterdir()}
    assert unpacked == set(names) - {"postgresql-plpython3-9", "libllvm1"}
    assert [path.name for path in empty.iterdir()] == ["partial"]
