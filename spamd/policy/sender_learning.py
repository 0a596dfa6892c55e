"""Let a user's corrections allow a verified sender, or revoke that exemption."""

import asyncio
from collections.abc import Iterable
from contextlib import closing

from spamd.policy.dkim_verifier import BlockingVerifier, DkimVerifier
from spamd.policy.message_header import MessageHeader
from spamd.policy.sender_patterns import is_valid_pattern
from spamd.policy.sender_rules import SenderIndexes, SenderRules
from spamd.sources.item import SourceItem
from spamd.storage import correspondents, senders
from spamd.storage.change_summary import ChangeSummary
from spamd.storage.labels import to_stored_user_name
from spamd.storage.sender_index import Scope
from spamd.storage.sender_publisher import publish_indexes
from spamd.storage.senders import SenderEntry, SenderQuery
from spamd.training.service import TrainingService


def learn_with_senders(
    service: TrainingService,
    class_name: str,
    items: Iterable[SourceItem],
    *,
    source: str,
    user: str | None,
) -> ChangeSummary:
    """Call `service.learn`, then update the user's senders and correspondents. This blocks."""
    if not user:
        return service.learn(class_name, items, source=source)
    items = list(items)
    summary = service.learn(class_name, items, source=source, user=user)
    scope, store = Scope(to_stored_user_name(user)), service.store
    is_junk = service.config.model.is_unwanted(class_name.strip())
    if is_junk:
        publish_indexes(store, service.config.state)
    addresses = _find_verified_senders(service, items, scope, is_junk, summary.relabelled > 0)
    if not addresses:
        return summary
    with senders.write_senders(store) as state:
        for address in addresses:
            query = SenderQuery(scope=scope, pattern=address)
            sources = [entry.source for entry in senders.read_entries(store, query)]
            if is_junk:
                correspondents.delete_correspondents(store, state, scope.user, address)
                if sources == ["correction"]:
                    senders.delete_entries(store, state, query)
            elif not sources and is_valid_pattern(address):
                entry = SenderEntry("allow", address, scope, source="correction")
                senders.save_entries(store, state, [entry])
    publish_indexes(store, service.config.state)
    return summary


def _find_verified_senders(
    service: TrainingService,
    items: list[SourceItem],
    scope: Scope,
    is_junk: bool,
    is_relabelled: bool,
) -> set[str]:
    """A forged message neither adds nor removes an exemption for its From address."""
    indexes = SenderIndexes.read(service.config.state) if is_junk else None

    async def verify_sender(verifier: DkimVerifier, item: SourceItem) -> str | None:
        if isinstance(item.content, str):
            return None
        header = MessageHeader(item.content)
        if not (from_field := header.parse_from()).is_single:
            return None
        [address] = from_field.addresses
        if indexes:
            rules = indexes.find_rules(header, from_field, [(address, str(address))], [scope])
            if rules == SenderRules():
                return None
            if rules.otherwise:  # it needs no signature, as a reply does not
                return str(address)
        elif not is_relabelled and _was_delivered_to_inbox(service, header):
            return None  # the user archived it
        result = await verifier.verify_message(item.content, address.domain)
        return str(address) if result == "pass" or (is_junk and result == "temperror") else None

    async def verify_senders(verifier: DkimVerifier) -> set[str]:
        return set(filter(None, await asyncio.gather(*(verify_sender(verifier, x) for x in items))))

    with closing(BlockingVerifier(service.config.dkim)) as verifier:
        return verifier.run(verify_senders)


def _was_delivered_to_inbox(service: TrainingService, header: MessageHeader) -> bool:
    verdict = header.find_text("x-spam-class")
    return bool(verdict) and not service.config.model.is_unwanted(verdict)
