"""Install or upgrade the service: `sudo make install [EXTRAS=postgres] [DESTDIR=DIRECTORY]`.

The new version is built and checked in a staging directory. Only then does it replace the
installed one, which is restored if the service fails to start. An existing config, socket unit
and state directory are kept. With DESTDIR, the running systemd is not involved.
"""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts import service
from scripts.build_extensions import find_missing_requirement
from scripts.environment import INTERPRETER, ensure_venv, require_venv_or_empty

PROGRAM_DIRECTORY = "opt/spamd-filter"
CONFIG_FILE = "etc/spamd-filter/config.yaml"
SERVICE_USER = "spamd-filter"

_DEFAULT_CONFIG = Path("config/config.yaml")
_SYSUSERS_FILE = Path("systemd/spamd-filter.sysusers")
# What ProtectHome=, PrivateTmp= and PrivateDevices= hide from the service.
_HIDDEN_DIRECTORIES = ("/home", "/root", "/run/user", "/tmp", "/var/tmp", "/dev")
_NOBODY_ID = 65534


def require_accessible_interpreter() -> None:
    """Exit unless the sandboxed service and Dovecot's mail user can run the interpreter."""
    hint = "install Python under /usr/local or /opt for all users, and set PYTHON to its path"
    for path in (INTERPRETER, Path(os.__file__).resolve()):
        for directory in _HIDDEN_DIRECTORIES:
            if path.is_relative_to(Path(directory).resolve()):
                sys.exit(f"{path} is under {directory}, which the service cannot access; {hint}")
    command = [str(INTERPRETER), "-I", "-c", "import ctypes, sqlite3, ssl, zlib"]
    try:
        subprocess.run(
            command,
            user=_NOBODY_ID,
            group=_NOBODY_ID,
            extra_groups=[],
            env={},
            check=True,
            capture_output=True,
            text=True,
        )
    except PermissionError as error:
        sys.exit(f"an unprivileged user cannot run {INTERPRETER}: {error.strerror}; {hint}")
    except subprocess.CalledProcessError as error:
        reason = error.stderr.strip().rpartition("\n")[2]
        sys.exit(f"an unprivileged user cannot run {INTERPRETER}: {reason}; {hint}")


def build_venv(staged: Path, installed: Path) -> None:
    """Build in `staged` the venv that will replace `installed`."""
    extras = {"lz4", *filter(None, os.environ.get("EXTRAS", "").split(","))}
    if any(installed.glob("lib/*/site-packages/psycopg")):
        extras.add("postgres")
    if installed.exists():
        subprocess.run(["cp", "--archive", installed, staged], check=True)
    ensure_venv(staged)
    requirement = f".[{','.join(sorted(extras))}]"
    command = [str(staged / "bin/python"), "-I", "-m", "pip", "install", "--quiet", requirement]
    if subprocess.run(command).returncode:
        sys.exit("pip failed with the error above; nothing was changed")


def check_config(staged: Path, root: Path, uses_systemd: bool) -> None:
    """Exit if the staged version rejects the config or cannot bind one of its TCP addresses."""
    config, credentials = _DEFAULT_CONFIG, {}
    if (root / CONFIG_FILE).exists():
        config = root / CONFIG_FILE
        credentials = service.get_credentials() if uses_systemd else {}
    # The program is passed as text, since the service's user may be unable to read the checkout.
    program = Path("scripts/check_config.py").read_text()
    command = [str(staged / "bin/python"), "-I", "-c", program, str(config)]
    if uses_systemd:
        command += ["--bind-except", *map(str, service.list_owned_ports())]
    if subprocess.run(command, **credentials).returncode:
        sys.exit(f"the new version cannot start with {config}; nothing was changed")


def relocate_scripts(staged: Path, installed: Path) -> None:
    """Rewrite the absolute paths in the shebang lines and activation scripts of `staged`."""
    for path in (staged / "pyvenv.cfg", *(staged / "bin").iterdir()):
        if path.is_file(follow_symlinks=False) and b"\0" not in (content := path.read_bytes()):
            path.write_bytes(content.replace(bytes(staged), bytes(installed)))


def install_file(source: Path, target: Path, rollback: contextlib.ExitStack) -> None:
    if target.exists():
        rollback.callback(target.write_bytes, target.read_bytes())
    else:
        rollback.callback(target.unlink, missing_ok=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    source.copy(target)


def install_system_files(root: Path, rollback: contextlib.ExitStack) -> None:
    units = root / "etc/systemd/system"
    install_file(_SYSUSERS_FILE, root / "etc/sysusers.d/spamd-filter.conf", rollback)
    install_file(Path("systemd", service.SERVICE), units / service.SERVICE, rollback)
    for source, target in (
        (_DEFAULT_CONFIG, root / CONFIG_FILE),
        (Path("systemd", service.SOCKET), units / service.SOCKET),
    ):
        if not target.exists():
            install_file(source, target, rollback)
    # SpamAssassin's daemon is called spamd too, and must not be shadowed.
    for name in ("spamd-filter", "spamd"):
        link = root / "usr/local/bin" / name
        if not any(map(os.path.lexists, (link, root / "usr/sbin" / name, root / "usr/bin" / name))):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(f"/{PROGRAM_DIRECTORY}/bin/spamd")
            rollback.callback(link.unlink)


def create_user_and_state(root: Path) -> None:
    options = [f"--root={root}"] if root != Path("/") else []
    command = ["systemd-sysusers", *options, "-"]
    subprocess.run(command, input=_SYSUSERS_FILE.read_bytes(), check=True)
    # The names are resolved in `root`, whose IDs may differ from the host's.
    command = ["systemd-tmpfiles", *options, "--create", "-"]
    rule = f"d /var/lib/spamd-filter 2770 {SERVICE_USER} {SERVICE_USER}\n"
    subprocess.run(command, input=rule.encode(), check=True)


def swap_venv(staged: Path, installed: Path, rollback: contextlib.ExitStack) -> None:
    if installed.exists():
        previous = installed.rename(staged.with_name("previous"))
        rollback.callback(previous.rename, installed)
    staged.rename(installed)
    rollback.callback(installed.rename, staged)


def restore_units(active_units: list[str]) -> None:
    """After the files are restored, bring the units back to their state before the install."""
    if inactive_units := {service.SERVICE, service.SOCKET}.difference(active_units):
        service.run_systemctl("stop", *inactive_units, check=False)
    service.run_systemctl("daemon-reload")
    service.run_systemctl("reset-failed", service.SERVICE, service.SOCKET, check=False)
    if service.SERVICE in active_units:
        failed = service.run_systemctl("restart", service.SERVICE, check=False).returncode
        outcome = "also fails to start" if failed else "is running"
        print(f"The previous version is restored, and {outcome}.", file=sys.stderr)
    else:
        print("The install was rolled back.", file=sys.stderr)


def install_service(root: Path, uses_systemd: bool) -> None:
    installed = (root / PROGRAM_DIRECTORY).resolve()
    require_venv_or_empty(installed)
    installed.parent.mkdir(parents=True, exist_ok=True)
    # Concurrent installs run one after the other. The lock is released on exit.
    fcntl.flock(os.open(installed.parent, os.O_RDONLY), fcntl.LOCK_EX)
    with (
        tempfile.TemporaryDirectory(prefix=".spamd-filter-", dir=installed.parent) as staging,
        contextlib.ExitStack() as rollback,
    ):
        Path(staging).chmod(0o755)  # check_config runs as the service's user
        staged = Path(staging, "staged")
        build_venv(staged, installed)
        check_config(staged, root, uses_systemd)
        relocate_scripts(staged, installed)
        if uses_systemd:
            active_units = list(filter(service.is_active, (service.SERVICE, service.SOCKET)))
            rollback.callback(restore_units, active_units)
        install_system_files(root, rollback)
        create_user_and_state(root)
        swap_venv(staged, installed, rollback)
        if uses_systemd:
            service.run_systemctl("daemon-reload")
            service.restart_service(Path(staging, "journal-cursor"))
            service.run_systemctl("enable", service.SERVICE)
            print("spamd is running. Next: sudo spamd-filter check")
        rollback.pop_all()


def main() -> None:
    destination = os.environ.get("DESTDIR")
    if os.geteuid() != 0:
        sys.exit("make install needs root; run `sudo make install`")
    require_accessible_interpreter()
    if requirement := find_missing_requirement():
        sys.exit(f"{requirement}; nothing was changed")
    if not destination:
        service.require_systemd()
    os.umask(0o022)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit("make install was interrupted"))
    try:
        install_service(Path(destination or "/").resolve(), uses_systemd=not destination)
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error} {error.stderr or ''}".strip())
    except OSError as error:
        sys.exit(f"make install failed: {error}")


if __name__ == "__main__":
    main()
