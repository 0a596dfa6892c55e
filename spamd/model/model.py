"""The immutable fitted model, which computes the scores of documents."""

import dataclasses
import functools
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from spamd.features.hashing import TOKENIZER_VERSION, Features, extract_features
from spamd.features.zones import OPENING_ZONE
from spamd.message.document import Document
from spamd.model.adjustments import ADJUSTMENT_TYPE
from spamd.model.calibration import Calibration
from spamd.model.corrections import CorrectionSet
from spamd.model.holdout_metrics import HoldoutMetrics, Labels
from spamd.model.settings import ModelSettings
from spamd.model.vocabulary import HashedVocabulary, WordVocabulary
from spamd.model.weight_matrix import IMPORTANCE, Floats, WeightMatrix, compute_familiarity

type TopTokens = Mapping[str, list[tuple[str, float]]]
# Each class's score, each zone's known importance, and the hashed features. A textbook preset has
# one zone, and no hashed features.
type Scores = tuple[list[float], list[float], Features | None]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    samples: Mapping[str, int]  # sample count by class, in the matrix's column order
    settings: ModelSettings
    vocabulary: HashedVocabulary | WordVocabulary
    matrix: WeightMatrix
    calibration: Calibration
    starter_weight: float = 0.0
    # Mail needs a higher score to be flagged if less of its opening is known than this. In a
    # language that the site has hardly seen, a few links would otherwise decide.
    min_familiarity: float = 0.0
    # Out-of-fold scores, shape (sample_count, class_count), and their true class indices.
    held_out_scores: Floats = dataclasses.field(default_factory=lambda: np.empty((0, 1)))
    held_out_labels: Labels = dataclasses.field(default_factory=lambda: np.empty(0, np.intp))
    # Their positions among the samples. Known only right after the fit.
    held_out_indices: Labels = dataclasses.field(default_factory=lambda: np.empty(0, np.intp))
    # The positions of the samples that are probably misfiled. Known only right after the fit.
    suspect_indices: Labels = dataclasses.field(default_factory=lambda: np.empty(0, np.intp))
    # A fitted model has its users' adjustments; publishing moves them into the corrections.
    adjustments: NDArray[np.void] = dataclasses.field(
        default_factory=lambda: np.empty(0, ADJUSTMENT_TYPE)
    )
    corrections: CorrectionSet = dataclasses.field(default_factory=CorrectionSet.create_empty)
    top_tokens: TopTokens = dataclasses.field(default_factory=dict)
    tokenizer_version: int = TOKENIZER_VERSION  # a model knows none of the later features
    created: float = 0.0  # in seconds since the epoch

    @functools.cached_property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.samples)

    @property
    def uses_starter(self) -> bool:
        return self.starter_weight > 0

    @functools.cached_property
    def id(self) -> str:
        """A digest of exactly the parameters that determine the scores."""
        digest = xxhash.xxh3_64(
            repr((self.classes, self.calibration.scale, self.matrix.damping)).encode()
        )
        for parameters in (self.matrix.rows, self.matrix.totals, self.calibration.log_priors):
            digest.update(parameters.data)
        digest.update(self.vocabulary.to_bytes())
        digest.update("\n".join(self.corrections.authors).encode())
        for name in ("key", "author_index", "class_index", "is_personal", "weight", "offset"):
            digest.update(self.corrections.records[name].tobytes())
        digest.update(self.adjustments["weight"].tobytes())
        return digest.hexdigest()[:12]

    @functools.cached_property
    def held_out(self) -> HoldoutMetrics | None:
        if not len(self.held_out_labels):
            return None
        return HoldoutMetrics.from_scores(self.held_out_scores, self.held_out_labels)

    def replace(self, **changes: Any) -> Model:
        return dataclasses.replace(self, **changes)

    def remove_personal_data(self) -> Model:
        """Return the model with nothing that applies to, or names, one user."""
        return self.replace(
            corrections=self.corrections.anonymize(), adjustments=self.adjustments[:0]
        )

    @functools.cached_property
    def _log_priors(self) -> list[float]:
        return list(self.calibration.log_priors.tolist())

    def score_all(self, documents: Sequence[Document]) -> list[Scores]:
        if isinstance(self.vocabulary, WordVocabulary):
            return list(map(self.score, documents))
        batch = list(map(extract_features, documents))
        return [self._score_features(self.vocabulary, features) for features in batch]

    def score(self, document: Document) -> Scores:
        if isinstance(self.vocabulary, WordVocabulary):
            words = self.vocabulary.vectorize(document)
            sums = self.matrix.rows.take(words.ids, axis=0).sum(axis=0)
            log_likelihoods = self.matrix.compute_log_likelihoods(sums[None, None], np.ones((1, 1)))
            scores = self.calibration.compute_scores(log_likelihoods)[0].tolist()
            return scores, [float(sums[IMPORTANCE])], None
        return self._score_features(self.vocabulary, extract_features(document))

    def _score_features(self, vocabulary: HashedVocabulary, features: Features) -> Scores:
        row_ids = features.ids[:]
        vocabulary.map_buckets_to_rows(row_ids)
        scores, known_importance = self.matrix.evaluator.score_document(
            row_ids, features.bounds, self.calibration.scale, self._log_priors
        )
        return scores, known_importance, features

    def is_familiar(self, features: Features | None) -> bool:
        if not (
            features and self.min_familiarity and isinstance(self.vocabulary, HashedVocabulary)
        ):
            return True
        row_ids = features.ids[features.bounds[OPENING_ZONE] : features.bounds[OPENING_ZONE + 1]]
        self.vocabulary.map_buckets_to_rows(row_ids)
        return compute_familiarity(np.asarray(row_ids)) >= self.min_familiarity

    def compute_token_contributions(self, document: Document) -> dict[str, Floats]:
        """Return each known token's term of the scores, each of shape (class_count,)."""
        row_ids, bounds = self.vocabulary.vectorize(document)
        zone_scales = np.ones(1)
        if self.matrix.is_normalized:
            zone_scales, _ = self.matrix.evaluate_samples(row_ids, array("q", bounds), np.arange(1))
        zone_scales = zone_scales.repeat(np.diff(bounds))
        rows = self.matrix.rows.take(row_ids, axis=0).astype(np.float64)
        # Score each feature as a one-feature document, with its zone's scale in this document.
        contributions = self.calibration.scale * self.matrix.compute_log_likelihoods(
            rows[:, None], zone_scales[:, None]
        )
        get_feature_name = self.vocabulary.create_feature_namer(document)
        tokens: dict[str, Floats] = {}
        for index in np.flatnonzero(row_ids).tolist():
            token = get_feature_name(index)
            tokens[token] = tokens.get(token, 0) + contributions[index]
        return tokens
