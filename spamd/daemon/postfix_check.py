"""Find milters on the Postfix service that receives spamd's filtered mail.

Such a milter sees spamd as the SMTP client. OpenDKIM treats that address as internal, and signs an
outsider's forged From header. All settings come from postconf(1), which honours MAIL_CONFIG.
"""

import contextlib
import os
import re
import shutil
import socket
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from spamd.config.schema import Config
from spamd.config.values import Address

POSTCONF_TIMEOUT_SECONDS = 10
# A user-defined main.cf parameter: the milters that the administrator declares never to sign.
VERIFY_MILTERS_PARAMETER = "spamd_verify_milters"
_PARAMETER_NAMES = (
    "receive_override_options",
    "smtpd_milters",
    "smtpd_milter_maps",
    "smtpd_service_name",
    "queue_directory",
    VERIFY_MILTERS_PARAMETER,
)
# An element is a word, or "{ address, option=value, ... }", whose first word is captured.
_LIST_ELEMENT = re.compile(r"\{\s*([^\s,{}]+)[^}]*\}|([^\s,{}]+)")


class PostconfError(Exception):
    """postconf is installed, but could not read the configuration."""


@dataclass(frozen=True)
class ReinjectionService:
    name: str  # "service/type", as postconf -P expects it
    override_options: list[str]
    unsafe_milters: list[str]

    def format_error(self) -> str:
        options = ",".join([*self.override_options, "no_milters"])
        return (
            f"{self.name} passes filtered mail to milters ({', '.join(self.unsafe_milters)}) with "
            "spamd as the client, so a DKIM signer there signs outsiders' forged mail; run "
            f"`postconf -P '{self.name}/receive_override_options={options}'` and `postfix reload`, "
            "and see docs/postfix.md to keep DKIM verification"
        )


def find_reinjection_services(config: Config) -> Iterator[ReinjectionService]:
    """Yield each smtpd service of this host's Postfix that listens at config.next_hop."""
    if not config.next_hop or not (address := config.next_hop.address):
        return
    if config.next_hop.scheme != "smtp":
        return
    for line in _run_postconf("-M"):
        service, service_type, private, *_, command = line.split()[:8]
        if command not in ("smtpd", "postscreen"):
            continue
        name = f"{service}/{service_type}"
        if service_type == "inet" and _matches_inet_service(address, service):
            parameters = _read_service_parameters(name)
        elif service_type == "unix" and address.path:
            parameters = _read_service_parameters(name)
            directory = Path(
                parameters["queue_directory"], "public" if private == "n" else "private"
            )
            if address.path.resolve() != (directory / service).resolve():
                continue
        else:
            continue
        if command == "postscreen":
            name = f"{parameters['smtpd_service_name']}/pass"
            parameters = _read_service_parameters(name)
        options = _split_list(parameters["receive_override_options"].lower())
        milters = [] if "no_milters" in options else _list_unsafe_milters(parameters, config)
        yield ReinjectionService(name, options, milters)


def _list_unsafe_milters(parameters: dict[str, str], config: Config) -> list[str]:
    safe_milters = set(_split_list(parameters.get(VERIFY_MILTERS_PARAMETER, "")))
    for address in config.milter.listen if config.milter else ():
        if address.path:
            safe_milters |= {f"unix:{address.path}", f"local:{address.path}"}
        else:
            safe_milters |= {f"inet:{address}", f"inet:localhost:{address.port}"}
    milters = [
        name for name in _split_list(parameters["smtpd_milters"]) if name not in safe_milters
    ]
    if parameters["smtpd_milter_maps"]:  # a lookup result replaces smtpd_milters
        milters.append("those in smtpd_milter_maps")
    return milters


def _split_list(value: str) -> list[str]:
    return [braced or word for braced, word in _LIST_ELEMENT.findall(value)]


def _matches_inet_service(address: Address, service: str) -> bool:
    """Return whether a connection to address reaches the master.cf service "[host:]port"."""
    host, _, port = service.rpartition(":")
    try:
        if address.port != (int(port) if port.isdecimal() else socket.getservbyname(port, "tcp")):
            return False
    except OSError:
        return False
    local_addresses = _resolve_local_addresses(address.host)
    service_addresses = _resolve_local_addresses(host.strip("[]")) if host else {"0.0.0.0"}
    if service_addresses & {"0.0.0.0", "::"}:
        return bool(local_addresses)
    return bool(local_addresses & service_addresses)


def _resolve_local_addresses(host: str) -> set[str]:
    """Return the IP addresses of host that belong to this machine, which are those that bind."""
    try:
        results = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)
    except OSError, UnicodeError:
        return set()
    addresses = set()
    for family, *_, socket_address in results:
        with contextlib.suppress(OSError), socket.socket(family) as probe:
            probe.bind(socket_address)
            addresses.add(str(socket_address[0]))
    return addresses


def _read_service_parameters(name: str) -> dict[str, str]:
    """Return _PARAMETER_NAMES, expanded with the -o overrides of the service in effect."""
    arguments = []
    for key, value in _parse_assignments(_run_postconf("-P")).items():
        service, _, parameter = key.rpartition("/")
        if service == name:
            arguments += ["-o", f"{parameter}={value}"]
    return _parse_assignments(_run_postconf("-x", *arguments, *_PARAMETER_NAMES))


def _parse_assignments(lines: list[str]) -> dict[str, str]:
    return {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}


def _run_postconf(*arguments: str) -> list[str]:
    """Return postconf's output lines, or none if Postfix is not installed or not configured."""
    search_path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/usr/local/sbin"])
    if not (program := shutil.which("postconf", path=search_path)):
        return []
    try:
        process = subprocess.run(
            [program, *arguments],
            capture_output=True,
            errors="replace",
            timeout=POSTCONF_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise PostconfError(str(error)) from None
    if process.returncode and ".cf: No such file" not in process.stderr:
        raise PostconfError(process.stderr.strip().rpartition("\n")[2])
    return process.stdout.splitlines()
