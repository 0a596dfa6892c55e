"""The loops that score hashed features. They are compiled with the C types in kernel.pxd.

weight_matrix.py describes the model. Buffers are one-dimensional memory views or arrays, whose
items are Python numbers in the uncompiled form.
"""

from array import array
from collections.abc import Sequence
from math import exp, sqrt

from spamd.features import zones

Integers = array[int] | memoryview[int]
Reals = array[float] | memoryview[float]

# Columns of a row: g * g and g, where g is the feature's importance, then g * log(count +
# smoothing) for each class. Scoring then needs only the sum of each zone's rows.
SQUARED_NORM, IMPORTANCE, FIRST_CLASS_COLUMN = 0, 1, 2

ZONE_WEIGHTS = (1.25, 1.0, 1.0, 1.0)
# A zone's squared norm saturates at its limit, which bounds the effect of appended text.
ZONE_SQUARED_NORM_LIMITS = (80.0, 1e6, 40.0, 60.0)
_SQUARED_NORM_OFFSET = 10.0  # shrinks the scores of very short documents
# Damping increases that offset, and scales down the score of a document whose known text features
# have a total importance below damping * _DAMPING_IMPORTANCE.
_DAMPING_NORM_OFFSET = 240.0
_DAMPING_IMPORTANCE = 33.0
_MIN_DAMPING_FACTOR = 0.1

_SQUARED_NORM, _IMPORTANCE, _FIRST_CLASS_COLUMN = SQUARED_NORM, IMPORTANCE, FIRST_CLASS_COLUMN
_ZONE_COUNT, _OPENING_ZONE, _REST_ZONE = zones.ZONE_COUNT, zones.OPENING_ZONE, zones.REST_ZONE
_ZONE_WEIGHTS = array("d", ZONE_WEIGHTS)
_ZONE_LIMITS = array("d", ZONE_SQUARED_NORM_LIMITS)


def map_buckets_to_rows(offsets: Integers, low_bytes: Integers, ids: Integers) -> None:
    """Replace each bucket in `ids` with its row, or with 0. See HashedVocabulary for the index."""
    for index in range(len(ids)):
        bucket = ids[index]
        position, end = offsets[bucket >> 8], offsets[(bucket >> 8) + 1]
        while position < end and low_bytes[position] != bucket & 255:
            position += 1
        ids[index] = (position + 1) * (position < end)


class Evaluator:
    """Computes log-likelihoods under the default preset. `cells` are the rows of the matrix.

    A document's record has the scale of each zone, the log-likelihood of each class, and then the
    sum of each zone's rows.
    """

    def __init__(self, cells: Reals, log_totals: Reals, damping: float) -> None:
        self._cells = cells
        self._log_totals = log_totals
        self._damping = damping
        self._column_count = _FIRST_CLASS_COLUMN + len(log_totals)
        self.record_size = _ZONE_COUNT + len(log_totals) + _ZONE_COUNT * self._column_count
        self._empty_record = array("d", [0]) * self.record_size

    def evaluate_samples(
        self, row_ids: Integers, bounds: Integers, sample_indices: Integers, records: Reals
    ) -> None:
        """Write a record for each sample. Zone z of sample s starts at `bounds[s * 4 + z]`."""
        for index in range(len(sample_indices)):
            offset = index * self.record_size
            for zone in range(_ZONE_COUNT):
                bound = sample_indices[index] * _ZONE_COUNT + zone
                sums = self._locate_sums(offset, zone)
                self._sum_rows(row_ids, bounds[bound], bounds[bound + 1], records, sums)
            self._complete_record(records, offset)

    def score_document(
        self, row_ids: Integers, bounds: list[int], scale: float, log_priors: list[float]
    ) -> tuple[list[float], list[float]]:
        """Return each class's calibrated score, and each zone's known importance."""
        record = self._empty_record[:]
        for zone in range(_ZONE_COUNT):
            sums = self._locate_sums(0, zone)
            self._sum_rows(row_ids, bounds[zone], bounds[zone + 1], record, sums)
        self._complete_record(record, 0)
        scores, known_importance = [], []
        for index in range(len(log_priors)):
            scores.append(log_priors[index] + scale * record[_ZONE_COUNT + index])
        for zone in range(_ZONE_COUNT):
            known_importance.append(record[self._locate_sums(0, zone) + _IMPORTANCE])
        return scores, known_importance

    def _locate_sums(self, offset: int, zone: int) -> int:
        return offset + self.record_size - (_ZONE_COUNT - zone) * self._column_count

    def _sum_rows(self, row_ids: Integers, start: int, end: int, output: Reals, sums: int) -> None:
        # Two columns at a time, so that the totals stay in registers.
        cells, column_count = self._cells, self._column_count
        for pair in range((column_count + 1) >> 1):
            column = min(2 * pair, column_count - 2)
            first_total = second_total = 0.0
            for index in range(start, end):
                cell = row_ids[index] * column_count + column
                first_total += cells[cell]
                second_total += cells[cell + 1]
            output[sums + column] = first_total
            output[sums + column + 1] = second_total

    def _complete_record(self, records: Reals, offset: int) -> None:
        """Compute the zone scales, which convert importance to x(f), and the log-likelihoods."""
        document_norm = _SQUARED_NORM_OFFSET + self._damping * _DAMPING_NORM_OFFSET
        for zone in range(_ZONE_COUNT):
            squared_norm = records[self._locate_sums(offset, zone) + _SQUARED_NORM]
            weight, limit = _ZONE_WEIGHTS[zone], _ZONE_LIMITS[zone]
            records[offset + zone] = weight * weight * limit / (squared_norm + limit)
            document_norm += records[offset + zone] * squared_norm
        factor = 1.0
        if self._damping:
            factor = (
                records[self._locate_sums(offset, _OPENING_ZONE) + _IMPORTANCE]
                + records[self._locate_sums(offset, _REST_ZONE) + _IMPORTANCE]
            ) / (self._damping * _DAMPING_IMPORTANCE)
            factor = min(max(factor * factor, _MIN_DAMPING_FACTOR), 1.0)
        for zone in range(_ZONE_COUNT):
            records[offset + zone] = sqrt(records[offset + zone] / document_norm) * factor
        for index in range(len(self._log_totals)):
            log_likelihood = 0.0
            for zone in range(_ZONE_COUNT):
                sums = self._locate_sums(offset, zone)
                log_likelihood += records[offset + zone] * (
                    records[sums + _FIRST_CLASS_COLUMN + index]
                    - records[sums + _IMPORTANCE] * self._log_totals[index]
                )
            records[offset + _ZONE_COUNT + index] = log_likelihood


def add_occurrences(occurrences: Reals, row_ids: Integers) -> None:
    for index in range(len(row_ids)):
        occurrences[row_ids[index]] += 1


def compute_probabilities(scores: Sequence[float]) -> list[float]:
    """Return the softmax of one document's scores. Scores of all -inf give a uniform result."""
    highest = -1e300
    for score in scores:
        highest = max(highest, score)
    weights = [exp(max(score, -1e300) - highest) for score in scores]
    total = sum(weights)
    return [weight / total for weight in weights]
