"""Exit with the cause if the service could not start with a config. Run by the staged venv.

Unlike `spamd check`, it does not open the store, which the installed version may be using, and it
accepts an unreachable next hop, which does not prevent a start.
"""

import argparse
import sys
from pathlib import Path

from spamd.config.load import ConfigSource
from spamd.config.schema import Config
from spamd.daemon import listeners, preflight
from spamd.errors import UserError


def check_tcp_addresses(config: Config, excluded_ports: list[int]) -> None:
    for protocol, listener in config.all_listeners.items():
        for address in listener.listen:
            if address.path or address.port in excluded_ports:
                continue
            try:
                listeners.open_listener(protocol, listener, address).close()
            except UserError as error:
                # The socket unit may bind a privileged port on the service's behalf.
                if not isinstance(error.__cause__, PermissionError):
                    raise


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("config", type=Path)
    parser.add_argument("--bind-except", type=int, nargs="*", metavar="PORT")
    arguments = parser.parse_args()
    try:
        config = ConfigSource(arguments.config).load()
        preflight.check_config(config)
        if arguments.bind_except is not None:
            check_tcp_addresses(config, arguments.bind_except)
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
