"""Select the DKIM signatures that could prove a From domain, and fetch their keys from DNS."""

import re
from collections.abc import Sequence

import dns.asyncresolver
import dns.exception
import dns.nameserver
import dns.resolver
from dkim.util import InvalidTagValueList, parse_tag_value
from publicsuffixlist import PublicSuffixList

from spamd.config.values import Address
from spamd.policy.addresses import encode_domain, normalize_domain

MAX_SIGNATURES_READ = 20
MAX_SIGNATURES_TRIED = 3
MAX_SIGNATURE_BYTES = 8192
MAX_CACHED_KEYS = 2000

_ALGORITHMS = (b"rsa-sha256", b"ed25519-sha256")  # RFC 8301 3.1 forbids rsa-sha1
_DNS_NAME = re.compile(r"(?=.{,253}\Z)[\w-]{1,63}+(?:\.[\w-]{1,63}+)++", re.ASCII)
_UDP_PAYLOAD_BYTES = 1232
_RETRY_SECONDS = 1


class KeyResolver:
    """Creating one reads files. With no `servers`, those of /etc/resolv.conf are used."""

    def __init__(self, servers: Sequence[Address]) -> None:
        self._suffixes = PublicSuffixList()
        try:
            self._resolver = dns.asyncresolver.Resolver(configure=not servers)
        except dns.resolver.NoResolverConfiguration:  # every query then fails
            self._resolver = dns.asyncresolver.Resolver(configure=False)
        if servers:
            self._resolver.nameservers = [
                dns.nameserver.Do53Nameserver(server.host, server.port) for server in servers
            ]
        self._resolver.cache = dns.resolver.LRUCache(MAX_CACHED_KEYS)  # also of missing keys
        self._resolver.timeout = _RETRY_SECONDS
        self._resolver.use_edns(payload=_UDP_PAYLOAD_BYTES)

    def select_signatures(self, values: Sequence[bytes], from_domain: str) -> list[tuple[int, str]]:
        """Return the index in `values` and the key's DNS name of each signature to try."""
        selected = [
            (index, name)
            for index, value in enumerate(values[:MAX_SIGNATURES_READ])
            if (name := self._find_key_name(value, encode_domain(from_domain)))
        ]
        return selected[:MAX_SIGNATURES_TRIED]

    async def fetch_key(self, name: str, timeout: float) -> bytes | None:
        """Return the key record, b"" if there is none, or None if DNS fails."""
        try:
            answer = await self._resolver.resolve(f"{name}.", "TXT", lifetime=timeout)
        except dns.resolver.NXDOMAIN, dns.resolver.NoAnswer:
            return b""
        except dns.exception.DNSException, OSError:
            return None
        records = (b"".join(record.strings) for record in answer)
        return next((record for record in records if b"p=" in record), b"")

    def _find_key_name(self, value: bytes, from_domain: str) -> str | None:
        """Alignment is DMARC's relaxed mode: the same registered domain (RFC 7489 3.1.1)."""
        try:
            tags = parse_tag_value(value) if len(value) <= MAX_SIGNATURE_BYTES else {}
        except InvalidTagValueList:
            return None
        signed_names = {name.strip() for name in tags.get(b"h", b"").lower().split(b":")}
        domain, selector = (
            encode_domain(normalize_domain(tags.get(tag, b"").decode(errors="replace")))
            for tag in (b"d", b"s")
        )
        name = f"{selector}._domainkey.{domain}"
        if not (tags.get(b"a") in _ALGORITHMS and b"from" in signed_names):
            return None
        registered, expected = (self._suffixes.privatesuffix(x) or x for x in (domain, from_domain))
        return name if registered == expected and _DNS_NAME.fullmatch(name) else None
