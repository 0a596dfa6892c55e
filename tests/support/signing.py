"""A DNS server on loopback, and mail that is signed with the key that it serves."""

import functools
import socketserver
import threading

import dkim
import dns.message
import dns.rcode
import dns.rrset

from tests.support.mail import SPAM
from tests.support.opendkim import generate_dkim_key

SENDER = "ann@remote.test"

get_dkim_key = functools.cache(generate_dkim_key)


def build_message(sender=SENDER, base=SPAM, *fields):
    """Return `base` with this From value, and `fields` above it."""
    prefix = "".join(f"{field}\r\n" for field in fields).encode()
    return prefix + base.replace(b"someone@lab.test", sender.encode())


def sign_message(message, domain="remote.test", selector="s", key=None, **options):
    key = key or get_dkim_key()[0]
    return dkim.sign(message, selector.encode(), domain.encode(), key, **options) + message


class DnsServer(socketserver.UDPServer):
    """Serves the key under selector `s` of every domain. `mode` may be "servfail" or "silent"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.records = {"s": get_dkim_key()[1]}
        self.queries = []
        self.mode = "normal"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        data, sock = self.request
        query = dns.message.from_wire(data)
        name, response = query.question[0].name, dns.message.make_response(query)
        self.server.queries.append(name.to_text(omit_final_dot=True))
        if self.server.mode == "silent":
            return
        if self.server.mode == "servfail":
            response.set_rcode(dns.rcode.SERVFAIL)
        elif record := self.server.records.get(name.labels[0].decode(), b"").decode():
            strings = " ".join(f'"{record[x : x + 200]}"' for x in range(0, len(record), 200))
            response.answer.append(dns.rrset.from_text(name, 300, "IN", "TXT", strings))
        else:
            response.set_rcode(dns.rcode.NXDOMAIN)
        sock.sendto(response.to_wire(), self.client_address)
