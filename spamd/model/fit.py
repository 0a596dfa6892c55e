"""Fits a model to samples: feature selection, cross-validation and calibration."""

import itertools
from collections.abc import Callable, Iterable

import msgspec
import numpy as np

from spamd.features.hashing import NGRAM_PREFIXES
from spamd.message.document import Document
from spamd.model.cross_validation import cross_validate
from spamd.model.dataset import FeatureDataset
from spamd.model.errors import ModelError
from spamd.model.estimator import DiscriminativeEstimator
from spamd.model.model import Model
from spamd.model.sample import Sample
from spamd.model.settings import ModelSettings
from spamd.model.textbook import TOP_TOKEN_COUNT, fit_textbook
from spamd.model.vocabulary import HashedVocabulary
from spamd.model.weight_matrix import FIRST_CLASS_COLUMN, WeightMatrix

type ProgressCallback = Callable[[int, int], None]

MAX_ROWS = 1_000_000
MAX_CELLS = 16_000_000  # 64 MB; limits the row count when there are many classes
_MIN_SAMPLES_FOR_PRUNING = 1000  # below this, features that occur once are kept


def fit_model(
    samples: Iterable[Sample],
    settings: ModelSettings,
    progress: ProgressCallback | None = None,
    *,
    max_rows: int = MAX_ROWS,
) -> Model:
    """Fit a model. The result is deterministic for the same samples in the same order.

    samples: consumed once. The default preset needs at least one.
    progress: called with (completed_fit_count, total_fit_count) after the samples are read.
    max_rows: the default preset keeps at most this many features.
    """
    settings = msgspec.structs.replace(settings, preset=settings.preset or "default")
    if settings.is_textbook:
        return fit_textbook(samples, settings)
    if not (dataset := FeatureDataset(samples)):
        raise ModelError("there are no samples to fit")
    return _fit_default(dataset, settings, progress, max_rows)


def _fit_default(
    dataset: FeatureDataset,
    settings: ModelSettings,
    progress: ProgressCallback | None,
    max_rows: int,
) -> Model:
    classes = sorted(dataset.class_counts)
    min_count = 1 if len(dataset) < _MIN_SAMPLES_FOR_PRUNING else 2
    max_rows = min(max_rows, MAX_CELLS // (len(classes) + FIRST_CLASS_COLUMN))
    vocabulary = HashedVocabulary(dataset.select_frequent_buckets(min_count, max_rows))
    dataset.map_buckets_to_rows(vocabulary)

    labels, shape = dataset.encode_labels(classes), (len(vocabulary) + 1, len(classes))
    estimator = DiscriminativeEstimator(dataset, labels, shape, min_count)
    fit_counter = itertools.count()

    def report_progress(remaining_count: int) -> None:
        completed_count = next(fit_counter)
        if progress:
            progress(completed_count, completed_count + remaining_count)

    is_unwanted = np.array([settings.is_unwanted(label) for label in classes])
    held_out = cross_validate(
        estimator, dataset, labels, is_unwanted, lambda count: report_progress(count + 1)
    )
    report_progress(1)
    matrix = estimator.fit_matrix(held_out.excluded_indices)
    report_progress(0)
    return Model(
        samples={label: dataset.class_counts[label] for label in classes},
        settings=settings,
        vocabulary=vocabulary,
        matrix=matrix,
        calibration=held_out.calibration,
        held_out_scores=held_out.calibration.compute_scores(held_out.log_likelihoods),
        held_out_labels=labels[held_out.indices],
        held_out_indices=held_out.indices,
        min_familiarity=held_out.min_familiarity,
        suspect_indices=held_out.suspect_indices,
        top_tokens={
            label: _find_top_tokens(
                vocabulary, matrix, column, dataset.representative_documents[label]
            )
            for column, label in enumerate(classes)
        },
    )


def _find_top_tokens(
    vocabulary: HashedVocabulary, matrix: WeightMatrix, column: int, documents: list[Document]
) -> list[tuple[str, float]]:
    """Return the unigrams and bigrams with the highest weight for the class at `column`.

    Hashes are not invertible, so token names are recovered from `documents`, a subsample of the
    class.
    """
    if len(matrix.totals) < 2 or not documents:
        return []
    row_ids = [vocabulary.vectorize(document).ids for document in documents]
    rows, first_indices = np.unique(np.concatenate(row_ids), return_index=True)
    log_likelihoods = matrix.compute_log_likelihoods(
        matrix.rows[rows, None].astype(np.float64), np.ones((len(rows), 1))
    )
    weights = log_likelihoods[:, column] - np.delete(log_likelihoods, column, axis=1).max(axis=1)
    document_offsets = np.cumsum([0, *map(len, row_ids)])
    namers: dict[int, Callable[[int], str]] = {}
    top_tokens: dict[str, float] = {}
    for index in np.argsort(-weights, kind="stable"):
        if len(top_tokens) == TOP_TOKEN_COUNT or weights[index] <= 0:
            break
        document_index = int(document_offsets.searchsorted(first_indices[index], "right")) - 1
        if document_index not in namers:
            namers[document_index] = vocabulary.create_feature_namer(documents[document_index])
        token = namers[document_index](first_indices[index] - document_offsets[document_index])
        if not token.startswith(NGRAM_PREFIXES):
            top_tokens.setdefault(token, float(weights[index]))
    return list(top_tokens.items())
