"""The package trains and filters when it is installed outside the checkout."""

import os
import subprocess
import sys

import pytest

from tests.support import mail
from tests.support.client import SmtpClient, split_verdict
from tests.support.daemon import Daemon
from tests.support.servers import ROOT


def assert_trains_and_filters(program, directory):
    for label in mail.WORDS:
        (directory / "mail" / label).mkdir(parents=True)
        for index in range(220):
            (directory / "mail" / label / f"{index}.eml").write_bytes(
                mail.build_message(label, index)
            )
    subprocess.run([program, "train", "--state", "state", "mail"], cwd=directory, check=True)
    expected = {}
    with Daemon(directory, command=["env", "--chdir", directory, program]) as daemon:
        for index, protocol in enumerate(("smtp", "lmtp"), 1000):
            with SmtpClient(daemon.ports[protocol], lmtp=protocol == "lmtp") as client:
                for label in mail.WORDS:
                    message = mail.build_message(label, index)
                    expected[message] = label
                    assert client.send(message) == [250]
        assert "(starter)" not in daemon.log
        delivered = [split_verdict(message) for message in daemon.read_delivered()]
    for message, label in expected.items():
        assert [verdict for verdict, content in delivered if content.endswith(message)] == [label]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_install(downloads, tmp_path, source):
    """The wheel is built with a C compiler, and the install from git has none."""
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, ROOT], check=True)
        [package] = tmp_path.glob("*.whl")
    else:
        package = f"git+{ROOT.as_uri()}"
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    # A wheel in pip's cache would hide a dependency that needs a C compiler.
    command = [tmp_path / "venv/bin/pip", "install", "--quiet", "--no-cache-dir", package]
    subprocess.run(command, check=True, env=os.environ | {"CC": "missing-compiler"})
    command = [tmp_path / "venv/bin/spamd", "check", "--state", tmp_path / "unused"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert ("kernel    is compiled" if source == "wheel" else "kernel is not compiled") in report
    assert_trains_and_filters(tmp_path / "venv/bin/spamd", tmp_path)


def test_make_install_keeps_spamassassin_the_config_and_the_venv(installed, tmp_path):
    assert (installed / "etc/spamd-filter/config.yaml").read_text().endswith("# edited\n")
    assert [path.name for path in (installed / "usr/local/bin").iterdir()] == ["spamd-filter"]
    assert (installed / "opt/spamd-filter/lib/marker").exists()
    assert [path.name for path in (installed / "opt").iterdir()] == ["spamd-filter"]
    state = (installed / "var/lib/spamd-filter").stat()
    assert state.st_mode & 0o7777 == 0o2770
    assert (
        f"spamd-filter:x:{state.st_uid}:{state.st_gid}:" in (installed / "etc/passwd").read_text()
    )
    assert_trains_and_filters(installed / "opt/spamd-filter/bin/spamd", tmp_path)
