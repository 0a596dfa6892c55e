"""Fits the textbook presets: multinomial naive Bayes on smoothed word counts."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from spamd.model.calibration import Calibration
from spamd.model.model import Model
from spamd.model.sample import Sample
from spamd.model.settings import ModelSettings
from spamd.model.vocabulary import WordVocabulary
from spamd.model.weight_matrix import WeightMatrix, build_rows

TOP_TOKEN_COUNT = 20


def fit_textbook(samples: Iterable[Sample], settings: ModelSettings) -> Model:
    tokenize = WordVocabulary((), settings).tokenize
    word_counts_by_class: dict[str, Counter[str]] = defaultdict(Counter)
    class_counts: Counter[str] = Counter()
    for document, label, _ in samples:
        class_counts[label] += 1
        word_counts_by_class[label].update(tokenize(document))

    classes = sorted(class_counts) or ["ham"]
    words = sorted({word for word_counts in word_counts_by_class.values() for word in word_counts})
    vocabulary = WordVocabulary(words, settings)
    counts = np.zeros((len(words) + 1, len(classes)))
    for column, label in enumerate(classes):
        word_counts = word_counts_by_class[label]
        counts[[vocabulary.rows[word] for word in word_counts], column] = list(word_counts.values())
    importance = np.append(0.0, np.ones(len(words)))
    with np.errstate(divide="ignore"):
        log_counts = np.log(counts + settings.smoothing)
    matrix = WeightMatrix(
        rows=build_rows(importance, log_counts),
        totals=counts.sum(axis=0),
        smoothing=settings.smoothing,
        smoothing_total=compute_smoothing_total(settings, len(classes), len(words)),
        is_normalized=False,
    )
    prior_counts = np.array(
        [class_counts.get(label, 1) + settings.smoothed_prior for label in classes]
    )
    likelihoods = (counts + matrix.smoothing) / np.maximum(
        matrix.totals + matrix.smoothing_total, 1e-300
    )
    top_indices = np.argsort(-counts[1:], axis=0, kind="stable")[:TOP_TOKEN_COUNT]
    return Model(
        samples={label: class_counts[label] for label in classes},
        settings=settings,
        vocabulary=vocabulary,
        matrix=matrix,
        calibration=Calibration(1.0, np.log(prior_counts / prior_counts.sum())),
        top_tokens={
            label: [
                (words[index], float(likelihoods[index + 1, column]))
                for index in top_indices[:, column]
            ]
            for column, label in enumerate(classes)
        },
    )


def compute_smoothing_total(settings: ModelSettings, class_count: int, word_count: int) -> float:
    """Return the pseudocount added to a class's total in the denominator of P(word|class)."""
    if settings.denominator == "two":
        return 2.0 if settings.smoothing else 0.0
    return settings.smoothing * (class_count if settings.denominator == "classes" else word_count)
