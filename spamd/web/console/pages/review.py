"""The queues that need a person: unsure mail, disputed labels and suspect samples."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
from aiohttp import web

from spamd.features.signatures import compute_signature, estimate_similarities, stack_signatures
from spamd.message.document import Document
from spamd.model.corrections import NEAR_COPY_SIMILARITY
from spamd.pipeline.history_row import HistoryRow
from spamd.pipeline.history_service import HistoryService
from spamd.sources.item import SourceItem
from spamd.storage import labels
from spamd.storage.labels import StoredSample
from spamd.storage.selection import DISPUTED, SUSPECT, Selection
from spamd.web.console.errors import PageError
from spamd.web.console.page import Notice, Page, Route, parse_integer
from spamd.web.console.pages.messages import SOURCE

PAGE_SIZE = 50
MAX_UNSURE_ROWS = 500


def show_unsure(page: Page) -> web.Response:
    with HistoryService(page.config) as history:
        groups = group_near_copies(history.list_unsure(MAX_UNSURE_ROWS))
    return page.render(
        "review_unsure.html",
        groups=groups[:PAGE_SIZE],
        total_count=len(groups),
        label_counts=_count_labels(page),
    )


def group_near_copies(messages: Iterable[tuple[HistoryRow, Document]]) -> list[list[HistoryRow]]:
    """Return the groups, largest first. Each member is a near copy of its group's first."""
    rows = [(row, compute_signature(document)) for row, document in messages]
    signatures = stack_signatures(signature for _, signature in rows)
    remaining, groups = np.arange(len(rows)), []
    while len(remaining):
        similarities = estimate_similarities(signatures[remaining], signatures[remaining[0]])
        is_member = similarities >= NEAR_COPY_SIMILARITY
        is_member[0] = True  # an empty signature is not similar to itself
        groups.append([rows[index][0] for index in remaining[is_member]])
        remaining = remaining[~is_member]
    return sorted(groups, key=len, reverse=True)


def show_disputed(page: Page) -> web.Response:
    selection = DISPUTED._replace(user=page.query.get("user") or None)
    return _render_samples(page, "review_disputed.html", selection)


def show_suspects(page: Page) -> web.Response:
    return _render_samples(page, "review_suspect.html", SUSPECT)


def relabel_sample(page: Page) -> web.Response:
    (_, sample), class_name = _find_sample(page), page.get_field("class")
    item = SourceItem(sample.name, b"", parsed=(sample.label.digest, sample.document))
    page.service.learn(class_name, [item], source=SOURCE)
    page.audit("relabel sample", f"{_describe_label(sample)} as {class_name}")
    return page.redirect("/review/suspect", Notice(f"Marked the sample as {class_name}."))


def confirm_label(page: Page) -> web.Response:
    selection, sample = _find_sample(page)
    page.service.confirm(selection)
    page.audit("confirm label", _describe_label(sample))
    return page.redirect("/review/disputed", Notice("The label now applies to everyone."))


def remove_label(page: Page) -> web.Response:
    selection, sample = _find_sample(page)
    if not page.is_confirmed:
        text = f"This removes label {_describe_label(sample)}, for good."
        return page.render_confirmation("Remove the label?", text, "Remove", "/review")
    page.service.forget_selection(selection)
    page.audit("remove label", _describe_label(sample))
    return page.redirect("/review", Notice("The label was removed."))


def _render_samples(page: Page, template_name: str, selection: Selection) -> web.Response:
    return page.render(
        template_name,
        samples=list(islice(labels.read_samples(page.store, selection), PAGE_SIZE)),
        total_count=labels.count_labels(page.store, selection)[0],
        label_counts=_count_labels(page),
    )


def _count_labels(page: Page) -> dict[str, int]:
    selections = {"disputed": DISPUTED, "suspect": SUSPECT}
    return {name: labels.count_labels(page.store, each)[0] for name, each in selections.items()}


def _find_sample(page: Page) -> tuple[Selection, StoredSample]:
    serial = parse_integer("label", page.get_field("label"))
    selection = Selection(after=serial - 1, through=serial)
    if not (sample := next(labels.read_samples(page.store, selection), None)):
        raise PageError(404, "That label has been changed or removed meanwhile.")
    return selection, sample


def _describe_label(sample: StoredSample) -> str:
    label = sample.label
    return f"{label.serial} ({label.class_name}, by {label.user_name or 'the administrator'})"


routes = [
    Route("GET", "/review", show_unsure),
    Route("GET", "/review/disputed", show_disputed),
    Route("GET", "/review/suspect", show_suspects),
    Route("POST", "/review/relabel", relabel_sample),
    Route("POST", "/review/confirm", confirm_label),
    Route("POST", "/review/remove", remove_label),
]
