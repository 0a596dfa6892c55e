"""Rebuilds the starter: `python -m spamd.model.build_starter CORPORA_DIRECTORY`.

The directory holds `spamassassin.tar.xz` and `transactional.tar.xz`. No other corpus may go into a
model that we ship. docs/accuracy.md has their credits and licences.
"""

import dataclasses
import math
import re
import sys
import tarfile
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from spamd.features.zones import extract_body
from spamd.message.document import Document, Part
from spamd.model import serialization, starter
from spamd.model.calibration import Calibration
from spamd.model.fit import fit_model
from spamd.model.model import Model
from spamd.model.sample import Sample
from spamd.model.settings import ModelSettings
from spamd.model.verdict import HAM_THRESHOLD, SPAM_THRESHOLD
from spamd.model.weight_matrix import Floats

_MAX_ROWS = 145_000  # of 20 bytes each, to stay under 3 MB
_TAIL_FRACTION = 0.02  # of the held-out ham; the rest gets the verdict ham
_TARGET_FALSE_POSITIVE_RATE = 0.001  # of the hardest source, which is allowed 0.3%
_COMMON_WORDS = re.compile(r"\b(?:the|to|and|of|you|your|is|in|for|that|it|this|on|with|we)\b")


class StarterBuild(NamedTuple):
    model: Model
    # For each source of `transactional`: its messages, and a model fitted without them.
    sources: dict[str, list[Document]]
    held_out_models: dict[str, Model]


def build_starter(corpora_directory: Path) -> StarterBuild:
    """Fit the starter, and calibrate it on leave-one-source-out scores of `transactional`."""
    classes = _read_archive(corpora_directory / "spamassassin.tar.xz", "spamassassin/random/*/*/*")
    sources = _read_archive(corpora_directory / "transactional.tar.xz", "transactional/*/*")
    spamassassin_samples = [
        Sample(_extract_subject_and_text(document), label)
        for label, documents in classes.items()
        for document in documents
        if label == "ham" or _is_english(document)
    ]
    texts = {
        name: list(map(_extract_subject_and_text, documents)) for name, documents in sources.items()
    }

    def fit_without_source(excluded_name: str | None) -> Model:
        ham = [
            Sample(text, "ham") for name in texts if name != excluded_name for text in texts[name]
        ]
        return _fit_uncalibrated([*spamassassin_samples, *ham])

    models = {name: fit_without_source(name) for name in sources}
    # Header fields are unknown features, which shrink a score, so texts give the higher bound.
    calibration = compute_calibration(
        [_compute_log_ratios(models[name], texts[name]) for name in sources]
    )
    return StarterBuild(
        fit_without_source(None).replace(calibration=calibration),
        sources,
        {name: model.replace(calibration=calibration) for name, model in models.items()},
    )


def compute_calibration(source_log_ratios: list[Floats]) -> Calibration:
    """Map the upper tail of the held-out ham onto the default verdict thresholds.

    source_log_ratios: for each source, its held-out log-likelihood ratios of spam to ham.

    The start of the pooled tail maps to HAM_THRESHOLD. The tail is extrapolated as an exponential
    distribution. SPAM_THRESHOLD is where the source with the largest fraction in the tail has a
    false positive rate of _TARGET_FALSE_POSITIVE_RATE, so easy sources do not dilute that rate.
    """
    pooled = np.concatenate(source_log_ratios)
    tail_start = float(np.quantile(pooled, 1 - _TAIL_FRACTION))
    mean_excess = float(pooled[pooled > tail_start].mean()) - tail_start
    max_tail_fraction = max(np.mean(log_ratios > tail_start) for log_ratios in source_log_ratios)
    unsure_width = mean_excess * math.log(max_tail_fraction / _TARGET_FALSE_POSITIVE_RATE)
    ham_log_odds, spam_log_odds = (math.log(p / (1 - p)) for p in (HAM_THRESHOLD, SPAM_THRESHOLD))
    scale = (spam_log_odds - ham_log_odds) / unsure_width
    log_priors = np.array([0, ham_log_odds - scale * tail_start])
    return Calibration(scale, log_priors - np.logaddexp.reduce(log_priors))


def _compute_log_ratios(model: Model, documents: list[Document]) -> Floats:
    scores = np.array([model.score(document)[0] for document in documents])
    return scores[:, model.classes.index("spam")] - scores[:, model.classes.index("ham")]


def _fit_uncalibrated(samples: list[Sample]) -> Model:
    """Return a starter whose scores are its log-likelihoods."""
    model = fit_model(samples, ModelSettings(preset="default"), max_rows=_MAX_ROWS)
    return model.replace(
        samples=dict.fromkeys(model.classes, 0),
        matrix=dataclasses.replace(model.matrix, damping=1.0),
        calibration=Calibration(1.0, np.zeros(2)),
        starter_weight=1.0,
        min_familiarity=0.0,  # damping serves the same purpose
        # Held-out metrics on the corpus do not predict accuracy on a site's mail.
        held_out_scores=np.empty((0, 2)),
        held_out_labels=np.empty(0, np.intp),
    )


def _read_archive(archive: Path, pattern: str) -> dict[str, list[Document]]:
    """Parse the members that match `pattern`, in path order, grouped by parent directory name."""
    documents = {}
    with tarfile.open(archive) as tar:
        for member in tar:
            path = PurePosixPath(member.name)
            if path.match(pattern) and (stream := tar.extractfile(member)):
                documents[path] = Document.parse(stream.read())
    groups = defaultdict(list)
    for path in sorted(documents):
        groups[path.parent.name].append(documents[path])
    return dict(groups)


def _extract_subject_and_text(document: Document) -> Document:
    """Drop the other header fields, the markup and the link hosts.

    Many are invented in `transactional`, and in `spamassassin` they predict the class only for mail
    of 2002, when HTML was mostly spam.
    """
    subject = " ".join(document.get_field("subject").split())
    text = extract_body(document.parts)[0]
    return Document(f"Subject: {subject}", (Part("text/plain", "", text),))


def _is_english(document: Document) -> bool:
    """The corpora have little ham in other languages, so their words would be learned as spam."""
    text = f"{document.get_field('subject')} {extract_body(document.parts)[0][:3000]}".lower()
    word_count, non_ascii_count = len(text.split()), len(text) - len(text.encode("ascii", "ignore"))
    common_word_count = len(_COMMON_WORDS.findall(text))
    return non_ascii_count <= 0.02 * len(text) and (
        word_count < 15 or common_word_count > 0.04 * word_count
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    starter.PATH.write_bytes(serialization.encode_model(build_starter(Path(sys.argv[1])).model))
