"""Real Dovecot with the shipped learning hook, and the daemon that it posts to."""

import contextlib
import shutil

from tests.support.daemon import Daemon
from tests.support.dovecot import Dovecot
from tests.support.servers import create_shared_directory

MAIL_GROUP = "nogroup"


class LearningSite:
    """The daemon is configured but not started. It delivers to Dovecot."""

    def __init__(self, directory):
        self.daemon = Daemon(directory / "spamd", ["lmtp"])
        self.socket = self.daemon.directory / "api"
        replacements = {"/run/spamd-filter.sock": str(self.socket)}
        self.dovecot = Dovecot(directory, ["filing", "learning"], replacements)
        self.hook = self.dovecot.directory / "spamd/learn/spamd-learn"
        self.daemon.configure(
            next_hop=f"lmtp://:{self.dovecot.port}",
            http={"listen": [self.daemon.ports["http"], "unix:api"]},
        )

    @contextlib.contextmanager
    def run_daemon(self, **settings):
        self.daemon.configure(**settings)
        with self.daemon:
            # As SocketGroup= does. The mail user can reach this socket, but not the state.
            shutil.chown(self.socket, group=MAIL_GROUP)
            yield self.daemon

    def list_queued(self):
        """Return the files in all users' queues, except the locks."""
        return sorted(self.dovecot.directory.glob("mail/*/spamd-queue/*/[0-9]*"))


@contextlib.contextmanager
def create_learning_site():
    with create_shared_directory() as directory:
        site = LearningSite(directory)
        with site.dovecot:
            yield site
