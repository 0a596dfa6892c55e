"""The decision rule that maps class probabilities to a verdict."""

import math

import numpy as np

from spamd.model.holdout_metrics import compute_log_odds
from spamd.model.model import Model
from spamd.model.settings import ModelSettings

UNSURE = "unsure"
SPAM_THRESHOLD = 0.92
HAM_THRESHOLD = 0.2
UNFAMILIAR_SPAM_THRESHOLD = 0.999  # see Model.min_familiarity

# By zone. The verdict is UNSURE unless the known importance reaches this in at least one zone.
_MIN_KNOWN_IMPORTANCE = (8.0, 0.5, 0.5, 6.0)
_MIN_RATIO_TO_UNIFORM = 1.2
_MIN_ANCHOR_RANK, _TAIL_SPAN = 10, 4


class VerdictPolicy:
    """The thresholds apply to the summed probability of the unwanted classes."""

    def __init__(self, model: Model, settings: ModelSettings) -> None:
        self.classes = model.classes
        self.unwanted = tuple(filter(settings.is_unwanted, model.classes))
        self.is_unwanted = np.array([name in self.unwanted for name in model.classes])
        self._unwanted_indices = np.flatnonzero(self.is_unwanted).tolist()
        self._ham_indices = np.flatnonzero(~self.is_unwanted).tolist()
        self._is_textbook = model.settings.is_textbook
        self.spam_threshold = (
            0.5 if self._is_textbook else self._select_spam_threshold(model, settings)
        )
        ham_threshold = 0.5 if self._is_textbook else settings.ham_threshold or HAM_THRESHOLD
        self.ham_threshold = min(ham_threshold, self.spam_threshold)

    def _select_spam_threshold(self, model: Model, settings: ModelSettings) -> float:
        if costs := settings.costs:
            return costs.flagged_ham / (costs.flagged_ham + costs.missed_spam)
        if settings.max_flagged_ham:
            return max(self._estimate_threshold(model, settings.max_flagged_ham), SPAM_THRESHOLD)
        return settings.spam_threshold or SPAM_THRESHOLD

    def _estimate_threshold(self, model: Model, max_fraction: float) -> float:
        """Return the threshold that flags about `max_fraction` of the held-out ham.

        The few highest scores are outliers, so a threshold among them is extrapolated from lower
        ranks, as an exponential tail of the log odds.
        """
        ham_scores = model.held_out_scores[~self.is_unwanted[model.held_out_labels]]
        # A new ham score exceeds the kth highest of n with probability k / (n + 1).
        rank = max_fraction * (len(ham_scores) + 1)
        anchor = max(int(rank), _MIN_ANCHOR_RANK)
        if not self._unwanted_indices or len(ham_scores) < anchor * _TAIL_SPAN:
            return 0.0
        log_odds = np.sort(compute_log_odds(ham_scores, self.is_unwanted))[::-1]
        tail_scale = (log_odds[anchor - 1] - log_odds[anchor * _TAIL_SPAN - 1]) / math.log(
            _TAIL_SPAN
        )
        threshold = log_odds[anchor - 1] + tail_scale * math.log(anchor / rank)
        return float(np.exp(-np.logaddexp(0, -threshold)))

    def decide(
        self, scores: list[float], probabilities: list[float], known_importance: list[float]
    ) -> tuple[str, float]:
        """Return the verdict and the total probability of the unwanted classes.

        scores, probabilities: one value per class.
        known_importance: total importance of the known features, one value per zone.
        """
        spam_probability = min(
            sum(map(probabilities.__getitem__, self._unwanted_indices), 0.0), 1.0
        )
        if len(self.classes) < 2:
            return UNSURE, 0.0
        if self._is_textbook:
            # `max` resolves a tie to the first candidate, so the wanted classes come first.
            candidates = self._ham_indices + self._unwanted_indices
        elif not any(map(float.__ge__, known_importance, _MIN_KNOWN_IMPORTANCE, strict=True)):
            return UNSURE, spam_probability
        elif not (self._ham_indices and self._unwanted_indices):
            if max(probabilities) * len(scores) < _MIN_RATIO_TO_UNIFORM:
                return UNSURE, spam_probability
            candidates = self._ham_indices or self._unwanted_indices
        elif spam_probability >= self.spam_threshold:
            candidates = self._unwanted_indices
        elif spam_probability <= self.ham_threshold:
            candidates = self._ham_indices
        else:
            return UNSURE, spam_probability
        return self.classes[max(candidates, key=scores.__getitem__)], spam_probability
