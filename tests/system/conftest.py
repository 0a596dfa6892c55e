import os
import subprocess
import sys

import pytest

from tests.support.requirements import require_program, require_root, skip_or_fail
from tests.support.servers import ROOT, create_shared_directory


@pytest.fixture(scope="session")
def downloads():
    if not os.environ.get("CI"):
        skip_or_fail("installs packages from the network; set CI=true to run it")


@pytest.fixture(scope="session")
def installed(downloads):
    """The DESTDIR of a `make install` on a machine that has SpamAssassin, run twice."""
    require_root("to change the owner of the state directory")
    require_program("systemd-sysusers")
    with create_shared_directory() as root:
        (root / "usr/sbin").mkdir(parents=True)
        (root / "usr/sbin/spamd").touch()
        command = ["make", "install", f"DESTDIR={root}", f"PYTHON={sys.executable}"]
        subprocess.run(command, cwd=ROOT, check=True)
        with (root / "etc/spamd-filter/config.yaml").open("a") as config:
            config.write("# edited\n")
        (root / "opt/spamd-filter/lib/marker").touch()
        subprocess.run(command, cwd=ROOT, check=True)
        yield root
