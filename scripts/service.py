"""Query and control the installed systemd units."""

import os
import pwd
import subprocess
import sys
from pathlib import Path
from typing import Any

SERVICE = "spamd-filter.service"
SOCKET = "spamd-filter.socket"


def run_systemctl(*arguments: str, check: bool = True) -> subprocess.CompletedProcess[str]:
    command = ["systemctl", *arguments]
    return subprocess.run(command, check=check, capture_output=True, text=True)


def get_property(unit: str, name: str) -> str:
    return run_systemctl("show", "--value", f"--property={name}", unit).stdout.strip()


def is_active(unit: str) -> bool:
    return get_property(unit, "ActiveState") in ("active", "activating", "reloading")


def require_systemd() -> None:
    if not Path("/run/systemd/system").is_dir():  # the test that sd_booted(3) makes
        sys.exit("systemd is not running; to install the files only, use `make install DESTDIR=/`")
    for unit in (SERVICE, SOCKET):
        if get_property(unit, "LoadState") == "masked":
            sys.exit(f"{unit} is masked; run `systemctl unmask {unit}`")


def get_credentials() -> dict[str, Any]:
    """Return the subprocess arguments to run as the service's user, if that user exists."""
    try:
        user = pwd.getpwnam(get_property(SERVICE, "User"))
    except KeyError:
        return {}
    groups = os.getgrouplist(user.pw_name, user.pw_gid)
    unit_groups = get_property(SERVICE, "SupplementaryGroups").split()
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": [*groups, *unit_groups]}


def list_owned_ports() -> set[int]:
    """Return the TCP ports that the socket unit and the running service hold."""
    ports = set()
    if is_active(SOCKET):
        for line in get_property(SOCKET, "Listen").splitlines():  # "127.0.0.1:10127 (Stream)"
            if (port := line.split()[0].rpartition(":")[2]).isdecimal():
                ports.add(int(port))
    descriptors = Path("/proc", get_property(SERVICE, "MainPID"), "fd").glob("*")
    targets = {descriptor.resolve().name for descriptor in descriptors}
    for table in Path("/proc/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            local_address, inode = row[1], row[9]
            if f"socket:[{inode}]" in targets:
                ports.add(int(local_address.rpartition(":")[2], 16))
    return ports


def restart_service(journal_cursor: Path) -> None:
    """Restart the service and wait until it is ready, or exit with the log of the attempt."""
    journalctl = ["journalctl", "--quiet", "--output=cat", f"--cursor-file={journal_cursor}"]
    subprocess.run([*journalctl, "--lines=1"], capture_output=True)
    run_systemctl("reset-failed", SERVICE, SOCKET, check=False)  # clears the start rate limit
    result = run_systemctl("restart", SERVICE, check=False)
    if result.returncode:
        subprocess.run(["journalctl", "--sync"], capture_output=True)
        command = [*journalctl, f"--unit={SERVICE}", f"--unit={SOCKET}"]
        log = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
        sys.exit(f"{SERVICE} failed to start:\n{(log or result.stderr).strip()}")
