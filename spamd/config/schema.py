"""Every setting and its default. docs/configuration.md says what each one does."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from spamd.config.dkim import DkimSettings
from spamd.config.history import HistorySettings
from spamd.config.learning import LearningSettings
from spamd.config.values import Address, Destination, Network, PositiveInt, Seconds, Size
from spamd.model.settings import ModelSettings

SYSTEM_CONFIG = Path("/etc/spamd-filter/config.yaml")
SYSTEM_STATE = Path("/var/lib/spamd-filter")
CURRENT_MODEL = "current.model"  # the served model's file name in the state directory
PROTOCOLS = {
    "smtp": "Accept mail by SMTP, and relay it to the next hop.",
    "lmtp": "Accept mail by LMTP, and relay it to the next hop.",
    "milter": "Serve the milter protocol, for Postfix or Sendmail.",
    "spamc": "Serve SpamAssassin's protocol, for spamc and Exim.",
    "http": "Serve the API, /metrics, /healthz and /readyz.",
}
_CONSOLE_URL_PATTERN = r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/\w[\w.~-]*)*/?"

type Probability = Annotated[float, Meta(ge=0.5, le=1)]


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ListenerConfig(Section, frozen=True):
    listen: Annotated[tuple[Address, ...], Meta(min_length=1)]
    allow: tuple[Network, ...] = ()
    socket_access: Literal["owner", "group", "everyone"] = "group"


class TlsConfig(Section, frozen=True):
    certificate: Path
    key: Path | None = None
    required: bool = True


class MailListenerConfig(ListenerConfig, frozen=True):
    tls: TlsConfig | None = None


class HttpListenerConfig(ListenerConfig, frozen=True):
    token_file: Path | None = None


class ConsoleConfig(ListenerConfig, frozen=True):
    url: str | None = None
    session_timeout: Seconds = Seconds(12 * 3600)
    audit_days: PositiveInt = 365

    def __post_init__(self) -> None:
        if self.url and not re.fullmatch(_CONSOLE_URL_PATTERN, self.url, re.ASCII):
            raise ValueError(
                f"invalid value {self.url!r} in url: expected the address that browsers use, "
                "as in https://mail.example.com/spamd/"
            )


class Actions(Section, frozen=True):
    reject: dict[str, Probability] = field(default_factory=dict)
    flag: bool = False
    unscored: Literal["deliver", "defer"] = "deliver"


class Users(Section, frozen=True):
    aliases: Path | None = None
    domains: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        for domain in self.domains or ():
            if not re.fullmatch(r"[^\s@*$,.][^\s@*$,]*", domain):
                raise ValueError(
                    f"invalid value {domain!r} in domains: expected a list of domain names, "
                    "as in [example.com, example.org]"
                )


class Limits(Section, frozen=True):
    message_size: Size = Size(100 * 1024**2)
    recipients: PositiveInt = 1000
    connections: PositiveInt = 1000


class Timeouts(Section, frozen=True):
    command: Seconds = Seconds(300)
    data: Seconds = Seconds(600)
    # A milter connection is idle for as long as the SMTP client takes to upload the message.
    milter: Seconds = Seconds(7200)
    next_hop: Seconds = Seconds(30)
    # A timeout after the final dot may duplicate the message, so wait nearly as long as the
    # client does (RFC 5321 4.5.3.2.6: ten minutes).
    next_hop_data: Seconds = Seconds(540)
    shutdown: Seconds = Seconds(20)
    worker: Seconds = Seconds(10)


def get_default_state_directory() -> Path:
    """Return SYSTEM_STATE if it exists, and otherwise the user's XDG state directory."""
    if SYSTEM_STATE.exists():
        return SYSTEM_STATE
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "spamd-filter")


def get_default_worker_count() -> int:
    """Return half the cores, from 1 to 4: the MTA needs the rest, and contention costs CPU."""
    return min(max(len(os.sched_getaffinity(0)) // 2, 1), 4)


class Config(Section, frozen=True):
    smtp: MailListenerConfig | None = None
    lmtp: MailListenerConfig | None = None
    milter: ListenerConfig | None = None
    spamc: ListenerConfig | None = None
    http: HttpListenerConfig | None = None
    console: ConsoleConfig | None = None
    next_hop: Destination | None = None
    next_hop_ca: Path | None = None
    state: Path = field(default_factory=get_default_state_directory)
    spool: Path | None = None
    store: str | None = None
    workers: Annotated[int, Meta(ge=1, le=64)] = field(default_factory=get_default_worker_count)
    log_format: Literal["text", "json"] = "text"
    actions: Actions = field(default_factory=Actions)
    users: Users = field(default_factory=Users)
    dkim: DkimSettings = field(default_factory=DkimSettings)
    limits: Limits = field(default_factory=Limits)
    timeouts: Timeouts = field(default_factory=Timeouts)
    model: ModelSettings = field(default_factory=ModelSettings)
    learning: LearningSettings = field(default_factory=LearningSettings)
    history: HistorySettings = field(default_factory=HistorySettings)

    @property
    def is_history_enabled(self) -> bool:
        return bool(self.console) if self.history.enabled is None else self.history.enabled

    @property
    def listeners(self) -> dict[str, ListenerConfig]:
        """The configured listeners, by protocol."""
        return {name: listener for name in PROTOCOLS if (listener := getattr(self, name))}

    @property
    def all_listeners(self) -> dict[str, ListenerConfig]:
        """The workers' listeners, and the console's."""
        return self.listeners | ({"console": self.console} if self.console else {})
