"""From the shared model's scores to those for one user: the adjustment, then the corrections."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from spamd.model.adjustments import MAX_ADJUSTMENT
from spamd.model.corrections import Correction
from spamd.model.verdict import VerdictPolicy

_MIN_PROBABILITY = 1e-6  # left to the other classes by a correction, so that scores stay finite


class Prediction(NamedTuple):
    """`scores` and `probabilities` have one value for each class."""

    scores: list[float]
    probabilities: list[float]
    verdict: str
    spam_probability: float
    adjustment: float = 0.0
    correction: Correction | None = None  # the last one that moved the scores
    is_overruled: bool = False  # corrections changed the verdict


def personalize(
    policy: VerdictPolicy,
    shared: Prediction,
    known_importance: list[float],
    adjustment: float,
    corrections: Iterable[Correction | None],
) -> Prediction:
    """Add `adjustment` to the unwanted classes' scores, and apply `corrections` in order."""
    scores, probabilities, verdict, spam_probability = shared[:4]
    if adjustment := max(min(adjustment, MAX_ADJUSTMENT), -MAX_ADJUSTMENT):
        scores = [
            score + adjustment if name in policy.unwanted else score
            for name, score in zip(policy.classes, scores, strict=True)
        ]
        highest = max(scores)
        probabilities = _normalize([math.exp(score - highest) for score in scores])
        verdict, spam_probability = policy.decide(scores, probabilities, known_importance)
    uncorrected_verdict, applied = verdict, None
    for correction in corrections:
        if not correction or correction.class_name == verdict:
            continue
        applied, strength = correction, correction.strength
        probabilities = [max((1 - strength) * each, _MIN_PROBABILITY) for each in probabilities]
        probabilities[policy.classes.index(correction.class_name)] += strength
        probabilities = _normalize(probabilities)
        scores = list(map(math.log, probabilities))
        verdict, spam_probability = policy.decide(scores, probabilities, known_importance)
        if strength == 1:  # whatever the thresholds, and even if the model knows none of its words
            verdict = correction.class_name
    is_overruled = verdict != uncorrected_verdict
    return Prediction(
        scores, probabilities, verdict, spam_probability, adjustment, applied, is_overruled
    )


def _normalize(weights: list[float]) -> list[float]:
    total = sum(weights)
    return [weight / total for weight in weights]
