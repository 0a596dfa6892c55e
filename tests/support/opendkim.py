"""A private OpenDKIM instance for lab.test. Public keys come from a file, so it queries no DNS."""

import base64
import subprocess

from tests.support.processes import find_free_port, is_listening, kill_group, wait_until
from tests.support.requirements import require_program


def generate_dkim_key():
    """Return an RSA private key in PEM format, and the TXT record of its public key."""
    openssl = require_program("openssl")
    private_key = subprocess.check_output([openssl, "genrsa", "-traditional", "2048"])
    command = [openssl, "rsa", "-pubout", "-outform", "DER"]
    public_key = subprocess.check_output(command, input=private_key, stderr=subprocess.DEVNULL)
    return private_key, b"v=DKIM1; p=" + base64.b64encode(public_key)


class OpenDkim:
    """Mode "sv" signs for the default InternalHosts, 127.0.0.1. Mode "v" only verifies."""

    def __init__(self, directory, dkim_key, mode="sv"):
        self.port = find_free_port()
        self.address = f"inet:127.0.0.1:{self.port}"
        directory /= f"opendkim-{mode}"
        directory.mkdir()
        private_key, txt_record = dkim_key
        (directory / "private.pem").write_bytes(private_key)
        (directory / "public").write_bytes(b"s._domainkey.remote.test " + txt_record + b"\n")
        signing = f"Domain lab.test\nSelector s\nKeyFile {directory}/private.pem\n"
        self._config = directory / "opendkim.conf"
        self._config.write_text(
            f"Mode {mode}\nSocket inet:{self.port}@127.0.0.1\nRequireSafeKeys no\n"
            f"TestPublicKeys {directory}/public\n{signing if 's' in mode else ''}"
        )

    def __enter__(self):
        command = [require_program("opendkim"), "-f", "-x", self._config]
        self._process = subprocess.Popen(command, start_new_session=True)
        wait_until(lambda: is_listening(self.port) or self._process.poll() is not None)
        assert self._process.poll() is None, "opendkim exited at startup"
        return self

    def __exit__(self, *error):
        kill_group(self._process)
