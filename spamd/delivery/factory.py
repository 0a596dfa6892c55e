"""Create the configured next hop."""

from contextlib import closing

from spamd.config.schema import Config
from spamd.delivery.maildir import Maildir
from spamd.delivery.next_hop import Extensions, NextHop
from spamd.delivery.relay import Relay


def create_next_hop(config: Config) -> NextHop | None:
    if not (destination := config.next_hop):
        return None
    return Maildir(destination.directory) if destination.directory else Relay(config)


async def probe_next_hop(next_hop: NextHop) -> Extensions:
    """Return the next hop's extensions, and close it. Raise NextHopError on failure."""
    with closing(next_hop):
        return await next_hop.get_extensions()
