"""Which labels join the shared fit.

All of the administrator's do. A user's label joins unless it is disputed, up to a per-user cap.
The result depends only on the labels, and never on the model that is being served.
"""

import functools
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import tee
from typing import NamedTuple

from spamd.features.signatures import (
    Signatures,
    build_band_index,
    compute_signature,
    estimate_similarities,
    find_candidates,
    stack_signatures,
)
from spamd.filter import Filter
from spamd.model.corrections import NEAR_COPY_SIMILARITY
from spamd.model.filter_marks import FilterMarks
from spamd.model.fit import ProgressCallback, fit_model
from spamd.model.model import Model
from spamd.model.sample import Sample
from spamd.model.settings import ModelSettings
from spamd.model.verdict import UNSURE
from spamd.storage.labels import Label, read_documents
from spamd.storage.store import Store
from spamd.training.authors import LabelsByAuthor

MAX_LABELS_PER_USER = 250  # of each class: the newest
QUORUM = 3  # users who must agree on near copies to overrule the site's model
MIN_REFERENCE_CLASS_SIZE = 10  # the minimum for a reference model to dispute a label

_MAX_SUBSAMPLE_SIZE = 20_000
_MARK_SAMPLE_SIZE = 400  # of wanted and of unwanted mail
_USER_GROUP_COUNT = 3


class TrainingSet(NamedTuple):
    labels: list[Label]
    disputed_serials: set[int]
    overruling: frozenset[Label] = frozenset()  # the labels that only a quorum admits


def select_training_set(
    store: Store, labels: LabelsByAuthor, settings: ModelSettings
) -> TrainingSet:
    site_labels = labels.resolve_site_labels(with_repeats=settings.is_textbook)
    if not labels.personal:
        return TrainingSet(site_labels, set())
    # The administrator's label stands. A user who contradicts `train` awaits their confirmation.
    site_label_by_digest = {label.digest: label for label in site_labels}
    candidates, disputed_serials = [], set()
    for label in labels.personal:
        if not (site_label := site_label_by_digest.get(label.digest)):
            candidates.append(label)
        elif not site_label.is_correction and site_label.class_name != label.class_name:
            disputed_serials.add(label.serial)
    contradicted = _find_contradicted(store, site_labels, candidates, settings)
    disputed = contradicted - _find_corroborated(store, contradicted, labels.personal)
    admitted = _limit_users([label for label in candidates if label not in disputed])
    disputed_serials |= {label.serial for label in disputed}
    return TrainingSet(site_labels + admitted, disputed_serials, frozenset(contradicted - disputed))


def count_classes(labels: Iterable[Label], min_size: int) -> int:
    """Count the classes that have at least `min_size` labels."""
    return sum(size >= min_size for size in Counter(x.class_name for x in labels).values())


def subsample_labels(labels: Sequence[Label], total_count: int | None = None) -> list[Label]:
    """Bound the work of an auxiliary fit. Equal `total_count`s choose the same messages."""
    step = math.ceil((total_count or len(labels)) / _MAX_SUBSAMPLE_SIZE) or 1
    return [label for label in labels if int.from_bytes(label.digest[:8]) % step == 0]


def fit_labels(
    store: Store,
    labels: Sequence[Label],
    settings: ModelSettings,
    progress: ProgressCallback | None = None,
) -> tuple[Model, list[Label]]:
    """Return the model, and the labels whose messages were still stored, in the fit's order."""
    fitted, marks = [], _find_marks(store, labels, settings)

    def read_samples() -> Iterator[Sample]:
        for label, document in read_documents(store, labels):
            fitted.append(label)
            yield marks.clean_sample(Sample(document, label.class_name, label.is_correction))

    return fit_model(read_samples(), settings, progress), fitted


def _find_marks(store: Store, labels: Sequence[Label], settings: ModelSettings) -> FilterMarks:
    sides: dict[bool, list[Label]] = defaultdict(list)
    is_unwanted = functools.cache(settings.is_unwanted)
    for label in sorted(labels, key=lambda label: label.digest):
        sides[is_unwanted(label.class_name)].append(label)
    chosen = sorted(label for side in sides.values() for label in side[:_MARK_SAMPLE_SIZE])
    documents = read_documents(store, chosen)
    return FilterMarks((Sample(each, label.class_name) for label, each in documents), settings)


def classify_labels(store: Store, labels: Iterable[Label], model: Model) -> dict[Label, str]:
    """Return the model's verdict on each label's message."""
    for_labels, for_documents = tee(read_documents(store, labels))
    outcomes = Filter(model).check_all(document for _, document in for_documents)
    return {label: each.verdict for each, (label, _) in zip(outcomes, for_labels, strict=True)}


def read_signatures(store: Store, labels: Iterable[Label]) -> dict[Label, Signatures]:
    return {label: compute_signature(document) for label, document in read_documents(store, labels)}


def _find_contradicted(
    store: Store, site_labels: list[Label], candidates: list[Label], settings: ModelSettings
) -> set[Label]:
    """Return the candidates that a model fitted without their author confidently contradicts."""

    def find_contradictions(reference_labels: list[Label], tested: list[Label]) -> set[Label]:
        reference_labels = subsample_labels(reference_labels)
        if not tested or count_classes(reference_labels, MIN_REFERENCE_CLASS_SIZE) < 2:
            return set()
        model, _ = fit_labels(store, reference_labels, settings)
        verdicts = classify_labels(store, tested, model)
        return {x for x, verdict in verdicts.items() if verdict not in (x.class_name, UNSURE)}

    # First the administrator's labels alone, so that two users cannot confirm each other's.
    contradicted = find_contradictions(site_labels, candidates)
    # Then with other users' too, for what the site has learned only from them.
    groups = defaultdict(list)
    for label in candidates:
        if label not in contradicted:
            groups[zlib.crc32(label.user_name.encode()) % _USER_GROUP_COUNT].append(label)
    for own in groups.values():
        if others := [label for group in groups.values() if group is not own for label in group]:
            contradicted |= find_contradictions(site_labels + _limit_users(others), own)
    return contradicted


def _find_corroborated(store: Store, tested: set[Label], personal: list[Label]) -> set[Label]:
    """Return those of `tested` to whose near copies QUORUM users have given the same class."""
    if not tested or len({label.user_name for label in personal}) < QUORUM:
        return set()
    by_label = read_signatures(store, personal)
    labels, signatures = list(by_label), stack_signatures(by_label.values())
    band_index = build_band_index(signatures)
    corroborated: set[Label] = set()
    for label in tested & by_label.keys():
        rows = find_candidates(band_index, by_label[label])
        is_near = estimate_similarities(signatures[rows], by_label[label]) >= NEAR_COPY_SIMILARITY
        near_labels = (labels[row] for row in rows[is_near])
        if len({x.user_name for x in near_labels if x.class_name == label.class_name}) >= QUORUM:
            corroborated.add(label)
    return corroborated


def _limit_users(labels: list[Label]) -> list[Label]:
    """Apply the cap, and keep one label for each message: the majority's, or none on a tie."""
    counts: Counter[tuple[str, str]] = Counter()
    by_digest = defaultdict(list)
    for label in sorted(labels, reverse=True):
        counts[label.user_name, label.class_name] += 1
        if counts[label.user_name, label.class_name] <= MAX_LABELS_PER_USER:
            by_digest[label.digest].append(label)
    chosen = []
    for own in by_digest.values():
        [(class_name, votes)] = Counter(label.class_name for label in own).most_common(1)
        if 2 * votes > len(own):
            chosen.append(min(label for label in own if label.class_name == class_name))
    return sorted(chosen)
