"""Tests that need a network namespace (a non-loopback client) or a mount (a full disk)."""

import ctypes
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import mail
from tests.support.daemon import Daemon, run_spamd
from tests.support.mail import HAM
from tests.support.protocols import build_packet, build_spamc_request
from tests.support.requirements import require_program, require_root, skip_or_fail

CLONE_NEWNET = 0x40000000
REMOTE_ADDRESS = "192.0.2.7"

REJECTIONS = {
    "smtp": (b"", b"421 4.7.1"),
    "lmtp": (b"", b"421 4.7.1"),
    "milter": (build_packet(b"M", b"<>\0"), build_packet(b"t")),
    "spamc": (build_spamc_request("PING", b""), b"SPAMD/1.1 77"),
    "http": (b"GET /metrics HTTP/1.0\r\n\r\n", b"HTTP/1.0 403"),
}


def test_allow_list_applies_only_to_its_own_listener(tmp_path):
    def list_rejecting_protocols(daemon):
        for protocol, (request, rejection) in REJECTIONS.items():
            address = ("127.0.0.1", daemon.ports[protocol])
            with socket.create_connection(address, 20, (REMOTE_ADDRESS, 0)) as sock:
                sock.sendall(request)
                if sock.recv(99).startswith(rejection):
                    yield protocol

    def run_in_network_namespace():
        if ctypes.CDLL(None).unshare(CLONE_NEWNET):  # affects only this thread and its children
            skip_or_fail("cannot create a network namespace")
        for arguments in ("link set lo up", f"address add {REMOTE_ADDRESS} dev lo"):
            subprocess.run([require_program("ip"), *arguments.split()], check=True)
        with Daemon(tmp_path, REJECTIONS, next_hop="smtp://127.0.0.1:9") as daemon:
            assert set(list_rejecting_protocols(daemon)) == REJECTIONS.keys()
            for protocol in REJECTIONS:
                daemon.reload(
                    **{
                        name: {"allow": [REMOTE_ADDRESS] * (name == protocol)}
                        for name in REJECTIONS
                    }
                )
                assert set(list_rejecting_protocols(daemon)) == REJECTIONS.keys() - {protocol}

    with ThreadPoolExecutor() as pool:
        pool.submit(run_in_network_namespace).result()


@pytest.fixture
def disk(tmp_path):
    """An empty file system, and a function that fills all but the last 100 KB of it."""
    require_root("to mount a small file system")
    directory = tmp_path / "disk"
    directory.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "none", directory]).returncode:
        skip_or_fail("cannot mount a tmpfs")

    def fill_disk():
        (directory / "filler").write_bytes(bytes(shutil.disk_usage(directory).free - 100_000))

    yield directory, fill_disk
    subprocess.run(["umount", "--lazy", directory], check=True)


def test_full_disk_returns_452_until_space_is_freed(harness, disk):
    directory, fill_disk = disk
    client = harness.connect_client(
        harness.start_daemon(spool=str(directory), next_hop=f"maildir:{directory}/inbox")
    )
    too_large_to_deliver, too_large_to_spool = (
        HAM + b"padding\r\n" * line_count for line_count in (20_000, 200_000)
    )
    fill_disk()
    assert client.send(too_large_to_deliver) + client.send(too_large_to_spool) + client.send(
        HAM
    ) == [452, 452, 250]
    (directory / "filler").unlink()
    assert client.send(too_large_to_spool) == [250]
    assert len(list(directory.glob("inbox/*/*"))) == 2


def test_full_disk_during_train_keeps_the_model_and_a_valid_store(disk, tmp_path):
    directory, fill_disk = disk
    state = mail.train_site(directory)
    model = (state / "current.model").read_bytes()
    (tmp_path / "new").write_bytes(HAM + b"".join(b"word%d\n" % index for index in range(20_000)))
    fill_disk()
    result = run_spamd("train", "--state", state, f"ham={tmp_path}/new")
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "database or disk is full" in result.stderr
    assert (state / "current.model").read_bytes() == model
    (directory / "filler").unlink()
    assert "ham: 221" in run_spamd("train", "--state", state, f"ham={tmp_path}/new").stdout
