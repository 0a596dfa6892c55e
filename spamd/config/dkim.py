"""The `dkim:` section of the config."""

import ipaddress

from msgspec import Struct

from spamd.config.values import Address, Seconds


class DkimSettings(Struct, frozen=True, forbid_unknown_fields=True):
    dns_servers: tuple[Address, ...] = ()
    """With none, those of /etc/resolv.conf are used."""

    timeout: Seconds = Seconds(5)
    """For one message, including DNS."""

    def __post_init__(self) -> None:
        for server in self.dns_servers:
            try:
                ipaddress.ip_address(server.host)
            except ValueError:
                raise ValueError(
                    f"invalid value {server!r} in dns_servers: expected an IP address and a port, "
                    "as in 127.0.0.1:53"
                ) from None
