"""TLS contexts for both ends of STARTTLS. A renewed file applies from the next connection."""

import functools
import ssl
from pathlib import Path

from spamd.config.schema import TlsConfig


def get_server_context(tls: TlsConfig) -> ssl.SSLContext:
    return _create_server_context(tls, _get_change_times(tls.certificate, tls.key))


def get_client_context(ca_file: Path | None) -> ssl.SSLContext:
    """The context verifies the certificate and host name, against `ca_file` or the system's CAs."""
    return _create_client_context(ca_file, _get_change_times(ca_file))


def _get_change_times(*paths: Path | None) -> tuple[int, ...]:
    """Return the part of the cache key that changes when a file is renewed."""
    return tuple(path.stat().st_ctime_ns for path in paths if path)


@functools.lru_cache(maxsize=4)
def _create_server_context(tls: TlsConfig, change_times: tuple[int, ...]) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tls.certificate, tls.key, password="")  # never prompt at a terminal
    return context


@functools.lru_cache(maxsize=1)
def _create_client_context(ca_file: Path | None, change_times: tuple[int, ...]) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file)
    # Strict mode rejects a CA with no key usage extension, which `openssl req -x509` creates.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
