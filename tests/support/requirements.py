"""Test prerequisites. A missing one skips the test, or fails it in CI."""

import glob
import os
import shutil

import pytest

SEARCH_PATH = [
    os.environ["PATH"],
    "/usr/sbin",
    *glob.glob("/usr/lib/postgresql/*/bin"),  # noqa: PTH207
]


def skip_or_fail(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_program(program):
    """Return the program's path."""
    path = shutil.which(program, path=os.pathsep.join(SEARCH_PATH))
    return path or skip_or_fail(f"{program} is not installed")


def require_root(purpose):
    if os.geteuid() != 0:
        skip_or_fail(f"needs root, {purpose}")
