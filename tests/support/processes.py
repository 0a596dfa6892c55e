"""Free ports, polling, process trees and resource usage."""

import contextlib
import os
import socket
import time
from pathlib import Path

_allocated_ports = set()


def find_free_port():
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if port not in _allocated_ports:
            _allocated_ports.add(port)
            return port


def wait_until(condition, timeout=20):
    """Poll condition and return its first truthy result. Fail after timeout seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition still false after {timeout} s"
        time.sleep(0.01)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def list_children(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    with contextlib.suppress(OSError):
        return [int(child) for task in tasks for child in task.read_text().split()]
    return []


def list_process_tree(pid):
    return [pid, *(member for child in list_children(pid) for member in list_process_tree(child))]


def get_process_state(pid):
    """Return the state letter of proc_pid_stat(5): T is stopped, and Z is a zombie."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def is_running(pid):
    try:
        return get_process_state(pid) != "Z"
    except OSError:
        return False


def get_cpu_seconds(pid):
    """Return the CPU time, user and system, of a process and its running descendants."""
    # The id of a process's CPU clock, as clock_getcpuclockid(3) computes it.
    return sum(time.clock_gettime((~member << 3) | 2) for member in list_process_tree(pid))


def get_memory_mb(pid):
    """Return the proportional set size of a process and its descendants."""
    lines = (
        line
        for member in list_process_tree(pid)
        for line in Path(f"/proc/{member}/smaps_rollup").read_text().splitlines()
    )
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def kill_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, 9)
    process.wait()
