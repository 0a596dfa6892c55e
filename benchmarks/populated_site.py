"""A site with every feature in use: the example config, users with corrections and sender lists."""

import random
from collections.abc import Sequence
from pathlib import Path

import yaml

from spamd.config.schema import Config
from spamd.policy.sender_files import ImportDefaults
from spamd.policy.sender_service import SenderService
from spamd.sources.item import SourceItem
from spamd.storage import console_accounts
from tests.support.console import ACCOUNT, PASSWORD, HttpClient
from tests.support.daemon import Daemon
from tests.support.servers import SNIPPETS
from tests.support.site import Site, select_class

DOMAIN = "bench.test"
USER_COUNT = 1000
SENDER_ENTRY_COUNT = 10_000
CORRECTIONS_PER_USER = 3
CONSOLE_PAGES = (
    *("/", "/messages", "/review", "/review/disputed", "/review/suspect"),
    *("/senders", "/users", "/model", "/audit"),
)
_PROVIDERS = ["gmail.com", "yahoo.com", "hotmail.com", "aol.com", "msn.com"]


def format_user(index: int) -> str:
    return f"user{index}@{DOMAIN}"


def read_example_settings() -> dict:
    """Return config/config.yaml without its listeners, whose addresses are fixed."""
    settings = yaml.safe_load((SNIPPETS / "config.yaml").read_text())
    return {key: settings[key] for key in settings.keys() - {"milter", "http", "console"}}


def generate_sender_list(entry_count: int) -> str:
    """Entries of all scopes. None matches a sender of the corpora, but many share a provider."""
    scopes = ["", f"domain={DOMAIN}", *(f"user={format_user(index)}" for index in range(8))]
    patterns = ["domain{}.test", "ann@domain{}.test", *(f"listed{{}}@{x}" for x in _PROVIDERS)]
    return "\n".join(
        f"{['block', 'allow'][index % 2]} {patterns[index % 7].format(index)} {scopes[index % 10]}"
        for index in range(entry_count)
    )


def populate_site(
    state_directory: Path,
    items: Sequence[SourceItem],
    user_count: int = USER_COUNT,
    sender_entry_count: int = SENDER_ENTRY_COUNT,
) -> None:
    """Add users, sender entries and a console account to a trained site, and leave no refit due.

    Each user gives one label to variants of `items`. Every tenth user disagrees with `items`.
    """
    config, rng = Config(state=state_directory), random.Random(0)
    by_class = {name: select_class(items, name) for name in ("ham", "spam")}
    with Site(config) as site:
        for index in range(user_count):
            topic, other = rng.sample(list(by_class), 2)
            variants = [
                item._replace(content=item.content[:8000] + b"\nreference%d\n" % index)
                for item in rng.sample(by_class[topic], CORRECTIONS_PER_USER)
            ]
            label = topic if index % 10 else other
            site.learn(label, variants, source="learn", user=format_user(index))
        site.refit()
        console_accounts.save_account(site.store, ACCOUNT, PASSWORD, must_exist=False)
    with SenderService(config) as service:
        service.import_list(generate_sender_list(sender_entry_count), ImportDefaults())
        service.publish_indexes()


def open_console(daemon: Daemon) -> HttpClient:
    """Log in, and load every page once."""
    client = HttpClient(daemon)
    client.log_in()
    for path in CONSOLE_PAGES:
        assert client.get(path).status == 200, path
    return client
