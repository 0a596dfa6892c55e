"""Convert an outcome to a SpamAssassin score."""

import math
import re
from typing import NamedTuple, Self

from spamd.filter import Outcome

THRESHOLD = 5.0

_POINTS_PER_LOG10_ODDS = 2.5
_MIN_POINTS, _MAX_POINTS = -5.0, 20.0


class Score(NamedTuple):
    points: float
    symbol: str

    @classmethod
    def from_outcome(cls, outcome: Outcome | None) -> Self:
        if not outcome:
            return cls(0.0, "SPAMD_UNSCORED")
        margin = _compute_log_odds(outcome.spam_probability) - _compute_log_odds(
            outcome.spam_threshold
        )
        points = THRESHOLD + _POINTS_PER_LOG10_ODDS * margin
        # Some clients reject on `Spam: True`, which the starter must never cause.
        if outcome.unwanted and not (outcome.starter and outcome.reason == "model"):
            # Others reject at a higher score, which needs a shared model that may reject.
            max_points = _MAX_POINTS if outcome.reject_probability else THRESHOLD
            points = min(max(points, THRESHOLD), max_points)
        elif outcome.is_overridden and outcome.is_ham:
            points = _MIN_POINTS  # a client may add the points of its own rules
        else:
            points = max(min(points, THRESHOLD - 0.1), _MIN_POINTS)
        return cls(points, f"SPAMD_{re.sub(r'\W', '_', outcome.verdict.upper())}")

    @property
    def is_spam(self) -> bool:
        return self.points >= THRESHOLD

    @property
    def spam_header(self) -> str:
        return f"Spam: {self.is_spam} ; {self.points:.1f} / {THRESHOLD}"

    @property
    def status(self) -> str:
        """The value of X-Spam-Status."""
        flag = "Yes" if self.is_spam else "No"
        return f"{flag}, score={self.points:.1f} required={THRESHOLD} tests={self.symbol}"

    @property
    def rule_table(self) -> str:
        """The table that ends a report. Clients such as Postal sum its first column."""
        return (
            f" pts {'rule name':<22} description\n---- {'-' * 22} {'-' * 50}\n"
            f"{self.points:4.1f} {self.symbol:<22} The verdict of the Bayes classifier\n"
        )


def _compute_log_odds(probability: float) -> float:
    return math.log10(max(probability, 1e-15) / max(1 - probability, 1e-15))
