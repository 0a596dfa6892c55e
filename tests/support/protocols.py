"""Requests to the milter, spamc and HTTP listeners, as bytes and over sockets."""

import contextlib
import http.client
import json
import re
import socket
import struct

from tests.support.client import connect


def build_packet(command, payload=b""):
    return struct.pack(">I", len(payload) + 1) + command + payload


def build_milter_options(steps=0x1FFFFF):
    return build_packet(b"O", struct.pack(">III", 6, 0x1FF, steps))


def build_milter_message(message):
    """Return the packets that Postfix sends for a message that has a header and a body."""
    header, _, body = message.partition(b"\r\n\r\n")
    fields = re.findall(rb"(?m)^([!-9;-~]+):(.*(?:\n[ \t].*)*)", header.replace(b"\r\n", b"\n"))
    return b"".join(
        [
            *(build_packet(b"L", name + b"\0" + value + b"\0") for name, value in fields),
            *(
                build_packet(b"B", body[offset : offset + 65535])
                for offset in range(0, len(body), 65535)
            ),
            build_packet(b"D", b"Ei\0004F2A1C\0"),
            build_packet(b"E"),
        ]
    )


def exchange_bytes(address, request):
    """Send the request, half-close the socket, and read the response until EOF."""
    with connect(address) as sock, sock.makefile("rb") as response:
        sock.sendall(request)
        with contextlib.suppress(OSError):
            sock.shutdown(socket.SHUT_WR)
        return response.read()


def exchange_milter(address, request):
    """Return (command, payload) for each response packet."""
    response, packets = exchange_bytes(address, request), []
    while response:
        end = 4 + int.from_bytes(response[:4])
        packets.append((response[4:5], response[5:end]))
        response = response[end:]
    return packets


def build_spamc_request(command, message, *headers):
    lines = [f"{command} SPAMC/1.5", f"Content-length: {len(message)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + message


def send_http_request(address, method, path, body=None, **headers):
    """Return the status, type and body of an HTTP response. A dict is sent as JSON."""
    if isinstance(body, dict):
        body, headers["content_type"] = json.dumps(body), "application/json"
    with contextlib.closing(http.client.HTTPConnection("spamd")) as connection:
        connection.sock = connect(address)
        connection.request(
            method, path, body, {name.replace("_", "-"): value for name, value in headers.items()}
        )
        response = connection.getresponse()
        return response.status, response.headers["Content-Type"], response.read()
