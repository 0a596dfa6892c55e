"""The checks that a request passes before its handler runs, and the headers of every response."""

import hmac

from aiohttp import web
from yarl import URL

from spamd.config.schema import ConsoleConfig
from spamd.config.values import IpAddress, parse_ip_address
from spamd.web.console.errors import PageError

SESSION_COOKIE = "spamd_session"
RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # under no-referrer, a form sends "Origin: null"
    "Server": "spamd",
    "X-Content-Type-Options": "nosniff",
}


class RequestPolicy:
    def __init__(self, settings: ConsoleConfig) -> None:
        self._networks = [network.range for network in settings.allow]
        self._public_url = URL(settings.url or "")
        self._host_names = {"localhost", self._public_url.raw_host}
        self._host_names |= {address.host for address in settings.listen}
        self.prefix = self._public_url.path.rstrip("/")
        self.uses_tls = self._public_url.scheme == "https"

    def check_request(self, request: web.Request) -> None:
        peer = _parse_address(request.remote)  # None on a Unix socket
        if peer and not (peer.is_loopback or any(peer in each for each in self._networks)):
            raise PageError(403, f"The address {peer} is not in console.allow.")
        # DNS rebinding needs a name, so an IP address is safe as a host.
        host = request.headers.get("Host", "")
        own_url = _parse_url(f"http://{host}")
        name = own_url.raw_host
        if not (name and (name in self._host_names or _parse_address(name))):
            raise PageError(421, f"The host {host!r} is not the one in console.url.")
        origin = request.headers.get("Origin")
        if origin is not None and _get_origin(_parse_url(origin)) not in (
            _get_origin(url) for url in (own_url, self._public_url) if url.raw_host
        ):
            raise PageError(403, f"The request came from {origin!r}, which is not console.url.")

    def get_client_address(self, request: web.Request) -> str:
        """With console.url the peer is a proxy, which appends its client to X-Forwarded-For."""
        forwarded = ",".join(request.headers.getall("X-Forwarded-For", [])).rpartition(",")[2]
        client = _parse_address(forwarded.strip()) if self._public_url else None
        return str(client or _parse_address(request.remote) or "unix")


def compute_csrf_token(session_token: str) -> str:
    return hmac.new(session_token.encode(errors="replace"), b"csrf", "sha256").hexdigest()


def check_csrf_token(session_token: str, csrf_token: str) -> None:
    expected = compute_csrf_token(session_token).encode()
    if not (session_token and hmac.compare_digest(csrf_token.encode(errors="replace"), expected)):
        raise PageError(403, "The form has expired. Reload its page, and send it again.")


def _parse_address(text: str | None) -> IpAddress | None:
    try:
        return parse_ip_address(text or "")
    except ValueError:
        return None


def _parse_url(text: str) -> URL:
    """Return an empty URL for invalid text."""
    try:
        return URL(text)
    except ValueError:
        return URL()


def _get_origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.raw_host, url.port
