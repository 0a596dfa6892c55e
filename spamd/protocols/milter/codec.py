"""The milter protocol codec, version 6. Flag names are those of libmilter's mfdef.h."""

import enum
import struct

from spamd.protocols.errors import PeerError

# Above libmilter's maximum, and ten times Postfix's header size limit.
MAX_PACKET_BYTES = 1024 * 1024 + 1
# For an address or a macro value. RFC 5321 4.5.3.1.3 limits a path to 256 bytes.
MAX_VALUE_BYTES = 1024

_LENGTH = struct.Struct(">I")
_OPTIONS = struct.Struct(">III")
_VERSION = 6
_ADD_AND_CHANGE_HEADERS = 0x01 | 0x10

# The commands that the MTA sends.
OPTIONS, MACROS, MAIL, RCPT, HEADER, BODY, END_OF_MESSAGE, ABORT, QUIT, NEXT_CLIENT = b"ODMRLBEAQK"
# Connect, HELO, DATA, unknown command and end of header, which the MTA is asked to skip.
IGNORED_COMMANDS = frozenset(b"CHTUN")


class ProtocolFlag(enum.IntFlag):
    """The flags that we request. NO means "do not send", and NR means "expect no reply"."""

    NOCONNECT = 1 << 0
    NOHELO = 1 << 1
    NOEOH = 1 << 6
    NR_HDR = 1 << 7
    NOUNKNOWN = 1 << 8
    NODATA = 1 << 9
    NR_MAIL = 1 << 14
    NR_RCPT = 1 << 15
    NR_BODY = 1 << 19
    HDR_LEADSPC = 1 << 20


_NO_REPLY_FLAGS = {
    MAIL: ProtocolFlag.NR_MAIL,
    RCPT: ProtocolFlag.NR_RCPT,
    HEADER: ProtocolFlag.NR_HDR,
    BODY: ProtocolFlag.NR_BODY,
}


def encode_packet(command: bytes, payload: bytes = b"") -> bytes:
    return _LENGTH.pack(len(payload) + 1) + command + payload


CONTINUE = encode_packet(b"c")
TEMPFAIL = encode_packet(b"t")


class PacketReader:
    def __init__(self) -> None:
        self._partial_packet = b""

    def feed(self, chunk: bytes) -> list[tuple[int, bytes]]:
        """Return the command and payload of each complete packet."""
        data, offset, packets = self._partial_packet + chunk, 0, []
        size = len(data)
        while offset + 4 <= size:
            (length,) = _LENGTH.unpack_from(data, offset)
            if not 0 < length <= MAX_PACKET_BYTES:
                raise PeerError(f"invalid packet length {length}: expected 1 to {MAX_PACKET_BYTES}")
            end = offset + 4 + length
            if end > size:
                break
            packets.append((data[offset + 4], data[offset + 5 : end]))
            offset = end
        self._partial_packet = data[offset:]
        return packets


def negotiate_options(payload: bytes) -> tuple[ProtocolFlag, bytes]:
    """Return the requested flags that the MTA supports, and the reply packet."""
    if len(payload) < _OPTIONS.size:
        raise PeerError(f"options payload of {len(payload)} bytes: expected {_OPTIONS.size}")
    version, actions, supported_flags = _OPTIONS.unpack_from(payload)
    if version < 2 or ~actions & _ADD_AND_CHANGE_HEADERS:
        raise PeerError("the MTA does not allow adding and changing headers")
    flags = ProtocolFlag(supported_flags & sum(ProtocolFlag))
    options = _OPTIONS.pack(min(version, _VERSION), _ADD_AND_CHANGE_HEADERS, flags)
    return flags, encode_packet(b"O", options)


def list_acknowledged_commands(flags: ProtocolFlag) -> frozenset[int]:
    """Return the commands after which the MTA waits for CONTINUE."""
    return IGNORED_COMMANDS.union(
        command for command, flag in _NO_REPLY_FLAGS.items() if flag not in flags
    )


def find_macro(payload: bytes, name: bytes) -> str:
    """Return the value of macro `name` or `{name}`, or "" if it is missing or too long."""
    fields = payload[1:].split(b"\0")
    macros = dict(zip(fields[::2], fields[1::2], strict=False))
    value = macros.get(name) or macros.get(b"{%b}" % name, b"")
    return value.decode(errors="replace") if len(value) <= MAX_VALUE_BYTES else ""


def parse_address(payload: bytes) -> str | None:
    """Return the address of a MAIL or RCPT packet, or None if it is too long."""
    path = payload.partition(b"\0")[0]
    if len(path) > MAX_VALUE_BYTES:
        return None
    if path.startswith(b"<") and path.endswith(b">"):
        path = path[1:-1]
    return path.decode(errors="surrogateescape")


def encode_header_insertion(name: str, value: str) -> bytes:
    """The header is inserted above all others."""
    return encode_packet(b"i", _LENGTH.pack(0) + f"{name}\0{value}\0".encode())


def encode_header_deletion(name: str, index: int) -> bytes:
    """`index` counts the headers with this name, from 1."""
    return encode_packet(b"m", _LENGTH.pack(index) + f"{name}\0\0".encode())


def encode_smtp_reply(reply: str) -> bytes:
    return encode_packet(b"y", f"{reply}\0".encode())
