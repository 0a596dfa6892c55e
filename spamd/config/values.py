"""Parse addresses, sizes and durations. Invalid text raises ValueError with a hint."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from msgspec import Meta

type PositiveInt = Annotated[int, Meta(ge=1)]
type IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address

_HOST_PORT = re.compile(r"(?:(?:\[(?P<literal>[\w:.%]+)\]|(?P<host>[\w.-]+))?:)?(?P<port>\d+)")
_QUANTITY = re.compile(r"(\d+(?:\.\d+)?)\s*([a-z]*)")


class CanonicalValue:
    """A value that compares and prints as its canonical text."""

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __repr__(self) -> str:
        return repr(str(self))


class Address(CanonicalValue):
    """A TCP address, or a Unix socket's `path`. The host defaults to loopback."""

    def __init__(self, text: str, base_directory: Path = Path()) -> None:
        self.host, self.port = "", 0
        self.path: Path | None = None
        if text.lower().startswith("unix:") and text[5:]:
            self.path = resolve_path(text[5:], base_directory)
        elif (match := _HOST_PORT.fullmatch(text)) and int(match["port"]) < 65536:
            self.host = (match["literal"] or match["host"] or "127.0.0.1").lower()
            self.port = int(match["port"])
        else:
            example = f"unix:{text}" if text.startswith("/") else "127.0.0.1:2525"
            raise ValueError(f'"{text}" is not HOST:PORT or unix:PATH; write it as in {example}')

    def __str__(self) -> str:
        if self.path:
            return f"unix:{self.path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Destination(CanonicalValue):
    """A next hop: a server's `address`, or the `directory` of a Maildir."""

    SYNTAX = "smtp://HOST:PORT, lmtp://HOST:PORT, lmtp:unix:PATH or maildir:PATH"

    def __init__(self, text: str, base_directory: Path = Path()) -> None:
        self.address: Address | None = None
        self.directory: Path | None = None
        self.scheme: Literal["smtp", "lmtp", "maildir"]
        scheme, _, target = text.partition(":")
        self.tls = scheme.lower().endswith("+tls")
        match scheme.lower().removesuffix("+tls"):
            case "maildir" if target and not self.tls:
                self.scheme, self.directory = "maildir", resolve_path(target, base_directory)
            case "smtp" | "lmtp" as protocol:
                self.scheme = protocol
                self.address = Address(target.removeprefix("//").removesuffix("/"), base_directory)
                if self.tls and self.address.path:
                    raise ValueError(f'"{text}" has no host name to verify; remove +tls')
            case _ if _HOST_PORT.fullmatch(text):
                raise ValueError(f'"{text}" has no scheme; write smtp://{Address(text)}')
            case _:
                raise ValueError(f'"{text}" is not a next hop; expected {self.SYNTAX}')

    def __str__(self) -> str:
        slashes = "//" if self.address and not self.address.path else ""
        return f"{self.scheme}{'+tls' * self.tls}:{slashes}{self.address or self.directory}"


class Network(CanonicalValue):
    def __init__(self, text: str) -> None:
        try:
            self.range = ipaddress.ip_network(text.replace("[", "").replace("]", ""))
        except ValueError as error:
            raise ValueError(f"{error}; write a network as in 192.0.2.0/24") from None

    def __str__(self) -> str:
        return str(self.range)


class Size(int):
    """Bytes. The units are powers of 1024."""

    @classmethod
    def parse(cls, text: str) -> Self:
        units = {"": 1, "b": 1}
        for power, prefix in enumerate("kmg", 1):
            units |= dict.fromkeys((prefix, f"{prefix}b", f"{prefix}ib"), 1024**power)
        return cls(_parse_quantity(text, units, "size", "100 MB"))


class Seconds(float):
    @classmethod
    def parse(cls, text: str) -> Self:
        units = {"": 1, "s": 1, "sec": 1, "seconds": 1, "m": 60, "min": 60, "minutes": 60}
        return cls(_parse_quantity(text, units | {"h": 3600}, "duration", "30s or 5m"))


def _parse_quantity(text: str, units: dict[str, int], quantity_name: str, example: str) -> float:
    match = _QUANTITY.fullmatch(text.lower())
    if not match or match[2] not in units or not float(match[1]):
        raise ValueError(f'"{text}" is not a {quantity_name} above zero; write it as in {example}')
    return float(match[1]) * units[match[2]]


def parse_ip_address(text: str) -> IpAddress:
    """Return an IPv4-mapped IPv6 address as its IPv4 address."""
    address = ipaddress.ip_address(text)
    return getattr(address, "ipv4_mapped", None) or address


def resolve_path(text: str, base_directory: Path) -> Path:
    """Return `text` as an absolute path, with ~ expanded, relative to `base_directory`."""
    return (base_directory / Path(text).expanduser()).absolute()
