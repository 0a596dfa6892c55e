"""A systemd-nspawn container that boots a copy-on-write overlay of this machine's root."""

import contextlib
import subprocess
from pathlib import Path

from tests.support.processes import list_children, wait_until
from tests.support.requirements import require_program

# The overlay is mounted in a private mount namespace, so it disappears with the container.
_BOOT_SCRIPT = """
mount -t tmpfs tmpfs "$0" && cd "$0" && mkdir upper work root
mount -t overlay overlay -o lowerdir=/,upperdir=upper,workdir=work root
mount -t tmpfs tmpfs /run
cd root
rm -rf opt/spamd-filter etc/spamd-filter var/lib/spamd-filter etc/systemd/system/* etc/fstab
printf '[Unit]\nRequires=basic.target\n' >etc/systemd/system/test.target
systemd-id128 new >etc/machine-id
exec "$@" --directory="$0/root" --boot -- --unit=test.target
"""
_SUDO_SECURE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Container:
    def __init__(self, init_pid):
        self._init_pid = init_pid
        self.root = Path(f"/proc/{init_pid}/root")

    def build_command(self, script):
        command = [require_program("nsenter"), "--all", f"--target={self._init_pid}"]
        return [*command, "env", "-i", f"PATH={_SUDO_SECURE_PATH}", "sh", "-ec", script]

    def run_script(self, script, check=True):
        command = self.build_command(script)
        result = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert not (check and result.returncode), result.stdout + result.stderr
        return result


@contextlib.contextmanager
def boot_container(directory, read_only_mounts):
    """`read_only_mounts` maps host paths to container paths. The container has no network."""
    (directory / "overlay").mkdir()
    command = [
        require_program("unshare"),
        "--mount",
        "sh",
        "-ec",
        _BOOT_SCRIPT,
        directory / "overlay",
    ]
    command += [
        require_program("systemd-nspawn"),
        "--register=no",
        "--keep-unit",
        "--private-network",
    ]
    command += ["--link-journal=no", "--console=pipe", "--machine=spamd-test"]
    command += [f"--bind-ro={source}:{target}" for source, target in read_only_mounts.items()]
    log_path = directory / "boot.log"
    with log_path.open("wb") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def find_init_pid():
        assert process.poll() is None, log_path.read_text()
        for pid in list_children(process.pid):
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/comm").read_text() == "systemd\n":
                    return pid
        return None

    try:
        container = Container(wait_until(find_init_pid, 60))
        script = "systemctl is-active test.target"
        wait_until(lambda: container.run_script(script, check=False).returncode == 0, 60)
        yield container
    finally:
        process.terminate()
        process.wait(120)
