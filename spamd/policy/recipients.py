"""Map a recipient to the users who read its mail, in the lookup order of virtual(5)."""

import socket
from collections.abc import Iterable

from spamd.config.user_names import normalize_user_name
from spamd.policy.addresses import MailAddress, encode_domain, normalize_domain, parse_address
from spamd.policy.aliases import Aliases

# The normalized names under which one person may have labelled mail.
type User = tuple[str, ...]

ANONYMOUS: User = ()  # has no corrections, and so gets the site-wide outcome

# The addresses visited for one recipient, at any depth. Postfix's limits are the same.
MAX_EXPANSION_SIZE = 1000
MAX_ADDRESS_LENGTH = 1024


def list_host_domains() -> list[str]:
    """Return this host's name, its parent domain unless that is top-level, and localhost."""
    host_name = normalize_domain(socket.gethostname())
    parent_domain = host_name.partition(".")[2]
    return [host_name, *[parent_domain] * ("." in parent_domain), "localhost"]


class RecipientMap:
    """`domains` is users.domains: those in which a local part is also a user's name."""

    def __init__(self, aliases: Aliases, domains: Iterable[str] | None) -> None:
        self._aliases = aliases
        self._includes_declared_domains = domains is None
        self._local_domains = dict.fromkeys(
            list_host_domains() if domains is None else map(normalize_domain, domains)
        )

    def find_users(self, recipient: str, *, is_expanded: bool = False) -> list[User]:
        """Return at least one user. ANONYMOUS stands for a closed loop, or those over a limit.

        is_expanded: the MTA has applied the aliases, so an alias that includes itself is final.
        """
        if len(recipient) > MAX_ADDRESS_LENGTH:
            return [ANONYMOUS]
        address = parse_address(recipient)
        if is_expanded and address in self._expand_alias(address):
            return [self._list_names(address)]
        users, visited, queue = list[User](), {address}, [address]
        for address in queue:
            targets = self._expand_alias(address)
            if not targets or address in targets:
                users.append(self._list_names(address))
            for target in targets:
                if target in visited:
                    continue
                if len(visited) >= MAX_EXPANSION_SIZE:
                    return list(dict.fromkeys([*users, ANONYMOUS]))
                visited.add(target)
                queue.append(target)
        return list(dict.fromkeys(users)) or [ANONYMOUS]

    def _expand_alias(self, address: MailAddress) -> list[MailAddress]:
        """Apply one alias. As in Postfix, a `+detail` that is not in the pattern is kept."""
        local_part, domain = address
        base = local_part.partition("+")[0] or local_part
        detail = local_part.removeprefix(base)
        patterns = [(f"{local_part}@{domain}", ""), (f"{base}@{domain}", detail)]
        if not domain or domain in self._local_domains:
            patterns += [(local_part, ""), (base, detail)]
        for pattern, unmatched_detail in [*patterns, (f"@{domain}", "")]:
            if targets := self._aliases.get(pattern):
                return [
                    MailAddress(name + unmatched_detail if name else local_part, target_domain)
                    for name, target_domain in targets
                ]
        return []

    def _list_names(self, address: MailAddress) -> User:
        local_part, domain = address
        if not local_part.strip():
            return ANONYMOUS
        # A name with no domain never selects the labels of a declared, virtual domain's user.
        domains = [domain] if domain else self._local_domains
        names = [f"{local_part}@{form}" for name in domains for form in (name, encode_domain(name))]
        is_declared = self._includes_declared_domains and domain in self._aliases
        is_local = not domain or domain in self._local_domains or is_declared
        if is_local and "@" not in local_part:  # "a@b"@local is not the user a@b
            names.append(local_part)
        return tuple(dict.fromkeys(map(normalize_user_name, names)))
