"""How the Makefile selects an interpreter and maintains a venv."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.requirements import require_program
from tests.support.servers import ROOT

INTERPRETER = Path(sys.executable).resolve()
VERSION = (ROOT / ".python-version").read_text().strip()


def run_make(*arguments, **environment):
    environment = {"PATH": os.environ["PATH"], **environment}
    command = [require_program("make"), "--silent", *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def make_venv(directory):
    return run_make(f"{directory}/pyvenv.cfg", f"VENV={directory}", f"PYTHON={sys.executable}")


def write_program(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture(params=["older", "failing shim", "missing"])
def unusable_python(request, tmp_path):
    """The path of a `python3` in a directory that can serve as the whole PATH."""
    (directory := tmp_path / "bin").mkdir()
    for name in ("cat", "sh"):
        (directory / name).symlink_to(shutil.which(name))
    bodies = {
        "older": f'exec {INTERPRETER} -c "import sys; sys.version_info = (3, 11); $3" "$4"',
        "failing shim": f"echo 'pyenv: version {VERSION} is not installed' >&2; exit 1",
    }
    if request.param in bodies:
        write_program(directory / "python3", bodies[request.param])
    return directory / "python3"


@pytest.mark.parametrize("target", ["run", "test", "install"])
def test_unusable_python_gives_one_line(unusable_python, tmp_path, target):
    arguments = (target, f"VENV={tmp_path}/venv", f"DESTDIR={tmp_path}/root")
    result = run_make(*arguments, PATH=unusable_python.parent)
    [line] = (result.stdout + result.stderr).splitlines()
    assert result.returncode != 0
    assert f"Install Python {VERSION} or later" in line
    assert [path.name for path in tmp_path.iterdir()] == ["bin"]


def test_versioned_name_is_used_when_python3_is_unusable(unusable_python, tmp_path):
    unusable_python.with_name(f"python{VERSION}").symlink_to(INTERPRETER)
    result = run_make("--dry-run", "install", f"VENV={tmp_path}/venv", PATH=unusable_python.parent)
    assert result.stdout.startswith(f'"{INTERPRETER}" ')


def test_venv_is_rebuilt_only_for_another_interpreter(tmp_path):
    venv = tmp_path / "venv"
    assert make_venv(venv).returncode == 0
    for name in ("lib/package", "notes.txt", ".runs"):
        (venv / name).touch()
    assert make_venv(venv).returncode == 0
    assert (venv / "lib/package").exists()
    assert (venv / "pyvenv.cfg").stat().st_mtime_ns <= (venv / ".runs").stat().st_mtime_ns

    # `python -m venv` over an older venv leaves this: a new pyvenv.cfg and the old bin/python.
    write_program(tmp_path / "python3.11", "exit 1")
    (venv / "bin/python").unlink()
    (venv / "bin/python").symlink_to(tmp_path / "python3.11")
    assert make_venv(venv).returncode == 0
    assert (venv / "bin/python").resolve() == INTERPRETER
    assert not (venv / "lib/package").exists()
    assert (venv / "notes.txt").exists()
    assert (venv / "pyvenv.cfg").stat().st_mtime_ns > (venv / ".runs").stat().st_mtime_ns


def test_directory_that_is_not_a_venv_is_kept(tmp_path):
    (tmp_path / "lib").mkdir()
    result = make_venv(tmp_path)
    assert result.returncode != 0
    assert "is not a venv" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["lib"]
