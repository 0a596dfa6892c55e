"""Directories, snippets and certificates for the servers that tests start."""

import contextlib
import re
import subprocess
import tempfile
from pathlib import Path

from tests.support.requirements import require_program

ROOT = Path(__file__).parents[2]
SNIPPETS = ROOT / "config"


@contextlib.contextmanager
def create_shared_directory():
    """Yield a temporary directory that the servers' unprivileged users can access."""
    with tempfile.TemporaryDirectory(prefix="spamd-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


def read_snippet(path, ports):
    """Read a shipped snippet, replacing port numbers according to the `ports` mapping."""
    text = path.read_text() if path.exists() else ""
    return re.sub(r"(?<=:)\d+\b|(?<=port = )\d+", lambda m: str(ports.get(int(m[0]), m[0])), text)


def create_certificate(directory):
    """Create or renew a self-signed certificate for localhost."""
    command = [require_program("openssl"), "req", "-x509", "-nodes", "-subj", "/CN=localhost"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-addext", "subjectAltName=DNS:localhost", "-keyout", "key", "-out", "certificate"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return {"certificate": str(directory / "certificate"), "key": str(directory / "key")}


def issue_from_private_ca(directory):
    """Create a CA as plain `openssl req -x509` does, and its certificate for localhost."""
    request = "req -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    for arguments in [
        f"{request} -x509 -subj /CN=ca -keyout ca-key -out ca",
        f"{request} -subj /CN=localhost -addext subjectAltName=DNS:localhost -keyout key -out csr",
        "x509 -req -in csr -CA ca -CAkey ca-key -copy_extensions copy -out certificate",
    ]:
        command = [require_program("openssl"), *arguments.split()]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return directory / "ca", {name: str(directory / name) for name in ("certificate", "key")}
