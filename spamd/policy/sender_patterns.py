"""Validate and normalize the entries of the sender lists."""

import re

from spamd.errors import UserError
from spamd.policy.addresses import MailAddress, normalize_domain, parse_address
from spamd.storage.labels import to_stored_user_name
from spamd.storage.sender_index import Scope
from spamd.storage.senders import SenderEntry

MAX_NAME_LENGTH = 320

_DOMAIN_PREFIX = re.compile(r"\A(?:\*?@)?(?:\*?\.)?")
_LABEL = r"(?:[a-z0-9_-]|[^\0-\x7f])++"
_DOMAIN = re.compile(rf"{_LABEL}(?:\.{_LABEL})*+")
_LOCAL_PART = re.compile(r'[^\s*?@<>(),;:"\\]++')


def create_scope(user: str | None = None, domain: str | None = None) -> Scope:
    """Return the scope of one user, one recipient domain, or with neither, the site."""
    if user is not None and domain is not None:
        raise UserError("an entry is for a user or for a domain, not for both")
    if user is not None:
        if not 0 < len(user.strip()) <= MAX_NAME_LENGTH:
            raise UserError(f"invalid user {user[:80]!r}: expected 1 to 320 characters")
        return Scope(user=to_stored_user_name(user))
    if domain is None:
        return Scope()
    if not _is_valid(name := normalize_domain(domain.strip().removeprefix("@")), _DOMAIN):
        raise UserError(f"invalid domain {domain[:80]!r}: expected a name such as example.com")
    return Scope(domain=name)


def normalize_pattern(text: str) -> str:
    """Return an address or a domain. `@`, `*@` and `*.` before a domain are ignored."""
    unprefixed = _DOMAIN_PREFIX.sub("", text.strip())
    address = parse_address(unprefixed)
    if "@" in unprefixed:
        is_valid = unprefixed == text.strip() and _is_valid(address.local_part, _LOCAL_PART)
    else:
        address = MailAddress(normalize_domain(unprefixed), "")
        is_valid = "." in address.local_part
    if not (is_valid and _is_valid(address.domain or address.local_part, _DOMAIN)) or (
        unprefixed.endswith("@")
    ):
        raise UserError(
            f"invalid pattern {text[:80]!r}: expected an address such as ann@example.com, "
            "or a domain such as example.com, with no wildcard or display name"
        )
    return str(address)


def is_valid_pattern(text: str) -> bool:
    """Return whether `text` is a pattern in its normalized form."""
    try:
        return normalize_pattern(text) == text
    except UserError:
        return False


def create_entry(
    action: str, pattern: str, scope: Scope, *, is_unverified: bool = False
) -> SenderEntry:
    """`is_unverified` has no effect on a block entry, which never needs a signature."""
    if action == "allow":
        return SenderEntry("allow", normalize_pattern(pattern), scope, is_unverified)
    if action == "block":
        return SenderEntry("block", normalize_pattern(pattern), scope)
    raise UserError(f"invalid action {action[:80]!r}: expected allow or block")


def _is_valid(text: str, syntax: re.Pattern[str]) -> bool:
    return len(text) <= MAX_NAME_LENGTH and text.isprintable() and bool(syntax.fullmatch(text))
