"""What a handler gets: the request's input, the services, and the ways to respond."""

import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import urlencode

from aiohttp import web
from multidict import MultiDict

from spamd.config.schema import Config, ConsoleConfig
from spamd.errors import UserError
from spamd.metrics import Metrics
from spamd.model.verdict import UNSURE
from spamd.pipeline.decision import UNSCORED
from spamd.storage import audit_log
from spamd.training.service import TrainingService
from spamd.web.console import rendering, security
from spamd.web.console.errors import PageError
from spamd.web.console.tasks import TaskRunner
from spamd.web.console.throttle import LoginThrottle

type Handler = Callable[[Page], web.Response]
type Fields = Sequence[tuple[str, object]]

_TASK_WAIT_SECONDS = 5  # a longer task continues in the background
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")


class Route(NamedTuple):
    method: str
    path: str
    handler: Handler
    is_public: bool = False


class Notice(NamedTuple):
    """The result of an action, which the account's next page shows."""

    text: str
    is_error: bool = False
    undo_path: str = ""
    undo_fields: Fields = ()


@dataclass
class ConsoleState:
    """Shared by all requests."""

    config: Config
    settings: ConsoleConfig
    metrics: Metrics
    policy: security.RequestPolicy
    tasks: TaskRunner
    throttle: LoginThrottle = field(default_factory=LoginThrottle)
    notices: dict[str, Notice] = field(default_factory=dict)  # by account


class Page:
    def __init__(self, state: ConsoleState, request: web.Request) -> None:
        self.state, self.config, self.request = state, state.config, request
        self.service = TrainingService(state.config)  # it connects on first use
        self.store = self.service.store
        self.query = request.query
        self.form: MultiDict[str] = MultiDict()
        self.uploads: dict[str, bytes] = {}
        self.account: str | None = None
        self.session_token = request.cookies.get(security.SESSION_COOKIE, "")
        self.client_address = state.policy.get_client_address(request)
        self.time_zone = rendering.find_time_zone(request.cookies.get("spamd_time_zone", ""))

    @property
    def csrf_token(self) -> str:
        return security.compute_csrf_token(self.session_token)

    @property
    def is_confirmed(self) -> bool:
        return "confirmed" in self.form

    @property
    def local_url(self) -> str:
        """The request's path and query, without the prefix of console.url."""
        url, prefix = str(self.request.rel_url), self.state.policy.prefix
        return url.removeprefix(prefix) if url.startswith(f"{prefix}/") else url

    def build_url(self, path: str, /, **query: object) -> str:
        encoded = urlencode({key: value for key, value in query.items() if value not in (None, "")})
        return self.state.policy.prefix + path + (encoded and f"?{encoded}")

    def update_url(self, path: str = "", /, **query: object) -> str:
        """Return the request's URL, with its path or these parameters replaced."""
        return self.build_url(path or self.local_url.partition("?")[0], **{**self.query, **query})

    def get_tone(self, class_name: str) -> str:
        """Return the CSS class that colours a verdict."""
        if class_name in (UNSURE, UNSCORED):
            return UNSURE
        return "spam" if self.config.model.is_unwanted(class_name) else "ham"

    def get_return_path(self, default: str) -> str:
        """Return the `next` field if it is a path within the console."""
        path = self.form.get("next") or self.query.get("next", "")
        return path if _LOCAL_PATH.fullmatch(path) else default

    def get_field(self, name: str) -> str:
        if not (value := self.form.get(name, "")):
            raise PageError(400, f"The field {name!r} is empty.")
        return value

    def get_page_number(self) -> int:
        return max(parse_integer("page", self.query.get("page", "1")), 1)

    def audit(self, action: str, detail: str = "") -> None:
        assert self.account
        audit_log.add_entry(self.store, self.account, self.client_address, action, detail)

    def pop_notice(self) -> Notice | None:
        return self.state.notices.pop(self.account or "", None)

    def render(self, template_name: str, status: int = 200, /, **values: object) -> web.Response:
        template = rendering.get_environment().get_template(template_name)
        body = template.render(page=self, **values).encode(errors="replace")
        return web.Response(body=body, status=status, content_type="text/html", charset="utf-8")

    def render_confirmation(self, title: str, text: str, button: str, path: str) -> web.Response:
        """Ask before a destructive action. `button` repeats the request; cancel opens `path`."""
        return self.render("confirm.html", title=title, text=text, button=button, path=path)

    def send_csv(self, name: str, text: str) -> web.Response:
        headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
        body = text.encode("utf-8-sig")  # without the BOM, Excel assumes a legacy encoding
        return web.Response(body=body, headers=headers, content_type="text/csv", charset="utf-8")

    def redirect(self, default_path: str, notice: Notice | None = None) -> web.Response:
        """Redirect to the `next` field, or else to `default_path`."""
        if notice and self.account:
            self.state.notices[self.account] = notice
        location = self.build_url(self.get_return_path(default_path))
        return web.Response(status=303, headers={"Location": location})

    def run_task(
        self, action: str, title: str, function: Callable[..., str], *arguments: str
    ) -> None:
        """Audit `action`, and start a function of `tasks`. Its result becomes a notice."""
        is_reported = threading.Event()

        def store_notice(result: Future[str]) -> None:
            error = result.exception()
            notice = Notice(str(error or result.result()), is_error=bool(error))
            self.state.notices[self.account or ""] = notice
            is_reported.set()

        self.state.tasks.check_idle()
        self.audit(action, " ".join(arguments))
        self.state.tasks.start(title, function, *arguments).add_done_callback(store_notice)
        is_reported.wait(_TASK_WAIT_SECONDS)


def parse_integer(name: str, text: str) -> int:
    if not re.fullmatch(r"-?[0-9]{1,15}", text):
        raise UserError(f"invalid {name} {text!r}: expected an integer")
    return int(text)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
