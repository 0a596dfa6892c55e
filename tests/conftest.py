import contextlib
import functools
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import mail
from tests.support.client import SmtpClient
from tests.support.daemon import Daemon
from tests.support.requirements import skip_or_fail
from tests.support.smtp_server import FakeSmtpServer

pytest_plugins = ["tests.support.store_fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """A function that unpacks a corpus by name, and returns its directory."""
    output_directory = tmp_path_factory.mktemp("corpora")

    @functools.cache
    def unpack_corpus(name):
        directory = os.environ.get("SPAMD_CORPORA")
        if not directory or not (archive := Path(directory, f"{name}.tar.xz")).exists():
            skip_or_fail(f"set SPAMD_CORPORA to a directory that contains {name}.tar.xz")
        subprocess.run(["tar", "xf", archive, "-C", output_directory], check=True)
        return output_directory / name

    return unpack_corpus


@pytest.fixture(scope="session")
def trained_model(tmp_path_factory):
    """A model file that classifies `mail.HAM` as ham and `mail.SPAM` as spam."""
    return mail.train_site(tmp_path_factory.mktemp("trained")) / "current.model"


@pytest.fixture
def harness(tmp_path, trained_model):
    """Starts daemons, next hops and clients, and stops them after the test."""
    with contextlib.ExitStack() as stack:
        yield Harness(tmp_path, trained_model, stack)


class Harness:
    def __init__(self, directory, model_file, stack):
        self._directory, self._model_file, self._stack = directory, model_file, stack

    def enter(self, resource):
        return self._stack.enter_context(resource)

    def start_next_hop(self, **options):
        return self._stack.enter_context(FakeSmtpServer(**options))

    def start_daemon(self, next_hop_server=None, *, trained=True, name="daemon", **settings):
        if next_hop_server:
            settings["next_hop"] = next_hop_server.url
        model_file = self._model_file if trained else None
        return self._stack.enter_context(
            Daemon(self._directory / name, model_file=model_file, **settings)
        )

    def connect_client(self, daemon, protocol="smtp", **options):
        return self._stack.enter_context(
            SmtpClient(daemon.ports[protocol], lmtp=protocol == "lmtp", **options)
        )
