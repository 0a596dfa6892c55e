"""`sudo make install` under a real systemd. Each test leaves the service installed and running."""

import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.mail import SPAM
from tests.support.requirements import require_root
from tests.support.servers import ROOT
from tests.system.container import boot_container

INTERPRETER = Path(sys.executable).resolve()
PREFIX = Path(sys.base_prefix).resolve()
CONFIG = "/etc/spamd-filter/config.yaml"
MAKE_INSTALL = "make -C /srv/spamd install PIP_NO_INDEX=1 PIP_FIND_LINKS=/srv/wheels"
INSTALL_COMMAND = f"{MAKE_INSTALL} PYTHON={INTERPRETER}"


@pytest.fixture(scope="module")
def container(downloads, tmp_path_factory):
    require_root("to boot a container")
    directory = tmp_path_factory.mktemp("container")
    # Some dependencies are published only as source, and the container has no index to build them.
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--wheel-dir", directory / "wheels"]
    subprocess.run([*command, f"{ROOT}[lz4,postgres]", "Cython", "hatchling"], check=True)
    checkout = directory / "checkout"
    for name in ("config", "scripts", "spamd", "systemd"):
        shutil.copytree(ROOT / name, checkout / name)
    for name in (".python-version", "LICENSE", "Makefile", "README.md", "pyproject.toml"):
        shutil.copy(ROOT / name, checkout)
    mounts = {checkout: "/srv/checkout", directory / "wheels": "/srv/wheels"}
    with boot_container(directory, mounts) as container:
        container.run_script("cp -r /srv/checkout /srv/spamd; chmod 755 /srv/spamd")
        with occupy_port(container, 10127):
            assert "127.0.0.1:10127: Address already in use" in run_failing_install(container)
        with append_text(container, "/srv/spamd/spamd/cli/serve.py", "\nraise SystemExit('boom')"):
            assert "boom" in run_failing_install(container)
        output = container.run_script(f"{INSTALL_COMMAND} EXTRAS=postgres").stdout
        assert "spamd is running" in output
        yield container


@contextlib.contextmanager
def append_text(container, path, text):
    path = container.root / path.lstrip("/")
    original = path.read_text()
    path.write_text(original + text)
    try:
        yield
    finally:
        path.write_text(original)


@contextlib.contextmanager
def occupy_port(container, port):
    options = f"--unit=other --socket-property=ListenStream=127.0.0.1:{port}"
    container.run_script(f"systemd-run {options} true")
    try:
        yield
    finally:
        container.run_script("systemctl stop other.socket")


def get_install_snapshot(container):
    script = """
        ls -Ai /opt; ls -A /usr/local/bin
        find /etc/spamd-filter /etc/systemd/system /etc/sysusers.d ! -type d -exec cksum {} + | sort
        systemctl is-active spamd-filter.service spamd-filter.socket
    """
    return container.run_script(script, check=False).stdout


def get_main_pid(container):
    return container.run_script("systemctl show -P MainPID spamd-filter").stdout


def run_failing_install(container, command=INSTALL_COMMAND):
    """Return the error output, after asserting that the installation is as it was."""
    expected = get_install_snapshot(container)
    result = container.run_script(command, check=False)
    assert result.returncode != 0
    assert get_install_snapshot(container) == expected, result.stderr
    return result.stderr


def assert_install_is_refused(container, cause, command=INSTALL_COMMAND):
    main_pid = get_main_pid(container)
    assert cause in run_failing_install(container, command)
    assert get_main_pid(container) == main_pid


def test_service_is_enabled_and_an_unprivileged_user_can_run_the_program(container):
    container.run_script("systemctl is-enabled spamd-filter; spamd-filter check")
    (container.root / "srv/message").write_bytes(SPAM)
    as_mail_user = "setpriv --reuid=65534 --regid=spamd-filter --clear-groups"
    container.run_script(f"{as_mail_user} /opt/spamd-filter/bin/spamd learn spam </srv/message")
    assert "spam" in container.run_script("spamd-filter samples").stdout


def test_non_root_user_is_refused(container):
    command = f"setpriv --reuid=65534 {INSTALL_COMMAND}"
    assert_install_is_refused(container, "needs root", command)


def test_missing_systemd_is_refused(container):
    command = f"unshare --mount sh -c 'mount -t tmpfs tmpfs /run && {INSTALL_COMMAND}'"
    assert_install_is_refused(container, "systemd is not running", command)


@pytest.mark.parametrize(
    ("directory", "mode", "cause"),
    [
        ("/home/user", 755, "is under /home"),
        ("/root/uv", 755, "is under /root"),
        ("/tmp/build", 755, "is under /tmp"),
        ("/srv/private", 700, "an unprivileged user cannot run"),
    ],
)
def test_symlink_to_an_inaccessible_interpreter_is_refused(container, directory, mode, cause):
    container.run_script(f"""
        mkdir -p {directory}/python; chmod {mode} {directory}
        mount --bind {PREFIX} {directory}/python
        ln -sf {directory}/python/{INTERPRETER.relative_to(PREFIX)} /srv/python
    """)
    assert_install_is_refused(container, cause, f"{MAKE_INSTALL} PYTHON=/srv/python")
    container.run_script(f"umount {directory}/python")


def test_pip_failure_is_reported(container):
    assert_install_is_refused(container, "pip failed", f"{INSTALL_COMMAND} PIP_FIND_LINKS=/srv")


def test_invalid_config_is_refused(container):
    with append_text(container, CONFIG, "wokers: 1\n"):
        assert_install_is_refused(container, 'did you mean "workers"')


def test_file_that_the_service_user_cannot_read_is_refused(container):
    container.run_script(f"chmod 600 {CONFIG}")
    assert_install_is_refused(container, "Permission denied")
    container.run_script(f"chmod 644 {CONFIG}")


def test_port_of_another_program_is_refused(container):
    with occupy_port(container, 10783), append_text(container, CONFIG, "spamc: 10783\n"):
        assert_install_is_refused(container, "127.0.0.1:10783: Address already in use")


def test_failed_start_restores_the_previous_version(container):
    with (
        append_text(container, "/srv/spamd/spamd/cli/serve.py", "\nraise SystemExit('boom')"),
        append_text(container, "/srv/spamd/systemd/spamd-filter.service", "# new version\n"),
    ):
        output = run_failing_install(container)
    assert "boom" in output
    assert "The previous version is restored, and is running." in output


def test_upgrade_from_another_interpreter_keeps_the_postgres_extra(container):
    main_pid = get_main_pid(container)
    container.run_script("cd /opt/spamd-filter; ln -sf /bin/false bin/python; touch lib/marker")
    container.run_script(INSTALL_COMMAND)
    container.run_script("cd /opt/spamd-filter; bin/python -c 'import psycopg'; ! ls lib/marker")
    container.run_script("/opt/spamd-filter/bin/python -c 'import lz4'")
    container.run_script("systemctl is-active spamd-filter")
    assert get_main_pid(container) != main_pid
