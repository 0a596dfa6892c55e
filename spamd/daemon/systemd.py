"""systemd's protocols: sd_notify(3), sd_watchdog_enabled(3) and sd_listen_fds(3)."""

import contextlib
import os
import socket

_LISTEN_FDS_START = 3


def notify(**state: object) -> None:
    if not (path := os.environ.get("NOTIFY_SOCKET")):
        return
    lines = "\n".join(f"{name}={' '.join(str(value).split())}" for name, value in state.items())
    address = "\0" + path[1:] if path.startswith("@") else path
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, contextlib.suppress(OSError):
        sender.sendto(lines.encode(errors="replace"), socket.MSG_DONTWAIT, address)


def get_watchdog_timeout() -> float | None:
    """Return WatchdogSec in seconds, or None if the watchdog is disabled for this process."""
    if os.environ.get("WATCHDOG_PID", str(os.getpid())) != str(os.getpid()):
        return None
    return int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6 or None


def get_inherited_sockets() -> list[tuple[str, socket.socket]]:
    """Return (FileDescriptorName, socket) for each socket passed by socket activation."""
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return []
    names = dict(enumerate(os.environ.get("LISTEN_FDNAMES", "").split(":")))
    return [
        (names.get(index, ""), socket.socket(fileno=_LISTEN_FDS_START + index))
        for index in range(int(os.environ.get("LISTEN_FDS", 0)))
    ]
