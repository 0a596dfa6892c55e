"""Validates a refit before it is served.

The test samples are those that the model in use was fitted on. The new labels cannot be: they may
be wrong, and even correct ones are the hardest mail there is.
"""

import math
from typing import NamedTuple

from spamd.model.model import Model
from spamd.model.settings import ModelSettings
from spamd.model.verdict import UNSURE
from spamd.storage.labels import Label
from spamd.storage.store import Store
from spamd.training.fitting import needs_starter
from spamd.training.training_set import classify_labels, fit_labels, subsample_labels

_FOLD_COUNT = 4
_MAX_SIGMAS = 2.5
# Tolerated net regressions, as fractions of the test samples.
_TOLERANCE, _CLASS_TOLERANCE, _FLAGGED_TOLERANCE = 0.02, 0.2, 0.005
_ERROR_TOLERANCE = 0.5  # the same, as a fraction of the old model's errors, if that is more

type Verdicts = dict[Label, str]


class RefitValidation(NamedTuple):
    """A paired comparison of the old and the new model."""

    description: str = "held-out samples"
    sample_count: int = 0
    regression_count: int = 0
    improvement_count: int = 0
    tolerance: float = 0.0

    @property
    def is_rejected(self) -> bool:
        """Whether the net regression exceeds both the tolerance and chance (McNemar's test)."""
        chance = _MAX_SIGMAS * math.sqrt(self.regression_count + self.improvement_count)
        net_count = self.regression_count - self.improvement_count
        return net_count > max(self.sample_count * self.tolerance, chance)

    def __str__(self) -> str:
        return (
            f"of {self.sample_count} {self.description}, "
            f"{self.regression_count} regressed and {self.improvement_count} improved"
        )


def validate_refit(
    store: Store,
    old_model: Model,
    old_labels: list[Label],
    new_model: Model,
    new_labels: list[Label],
) -> RefitValidation:
    """Return the first comparison that rejects `new_model`, or else the overall one."""
    if old_model.uses_starter:
        return RefitValidation()
    held_out = validate_labels(store, old_labels, new_labels, new_model.settings)
    if held_out.is_rejected or not held_out.sample_count:
        return held_out
    # The model that will be served must also not get wrong what the one in use gets right.
    test_labels = subsample_labels(old_labels, len(new_labels))
    old, new = (classify_labels(store, test_labels, model) for model in (old_model, new_model))
    fitted = compare_verdicts("fitted", old, new, new_model.settings, allows_unsure=True)
    return fitted if fitted.is_rejected else held_out


def validate_labels(
    store: Store, old_labels: list[Label], new_labels: list[Label], settings: ModelSettings
) -> RefitValidation:
    """Fit a model on each list of labels, and compare the two on held-out samples."""
    total_count = len(new_labels)
    old_labels = subsample_labels(old_labels, total_count)
    new_labels = subsample_labels(new_labels, total_count)
    held_out = {label.digest for label in old_labels if label.digest[-1] % _FOLD_COUNT == 0}
    old_training, new_training = (
        [label for label in labels if label.digest not in held_out]
        for labels in (old_labels, new_labels)
    )
    if not held_out or not old_training or needs_starter(old_training, settings):
        return RefitValidation()
    test_labels = [label for label in old_labels if label.digest in held_out]
    old, new = (
        classify_labels(store, test_labels, fit_labels(store, labels, settings)[0])
        for labels in (old_training, new_training)
    )
    return compare_verdicts("held-out", old, new, settings, allows_unsure=False)


def compare_verdicts(
    kind: str, old: Verdicts, new: Verdicts, settings: ModelSettings, *, allows_unsure: bool
) -> RefitValidation:
    """Return the first comparison that rejects `new`, or else the overall one."""

    def is_not_flagged(label: Label, verdict: str) -> bool:
        return not settings.is_unwanted(verdict)

    def is_correct(label: Label, verdict: str) -> bool:
        return verdict == label.class_name or (allows_unsure and verdict == UNSURE)

    tested = old.keys() & new.keys()
    wanted = {label for label in tested if not settings.is_unwanted(label.class_name)}
    groups = [
        ("samples", tested, is_correct, _TOLERANCE),
        ("good messages", wanted, is_not_flagged, _FLAGGED_TOLERANCE),
        # A small class's regression can hide in the total.
        *(
            (name, {x for x in tested if x.class_name == name}, is_correct, _CLASS_TOLERANCE)
            for name in sorted({label.class_name for label in tested})
        ),
    ]
    results = []
    for name, labels, test, tolerance in groups:
        pairs = [(test(label, old[label]), test(label, new[label])) for label in labels]
        counts = pairs.count((True, False)), pairs.count((False, True))
        # A model that is often wrong has many scores near a threshold, which any refit moves.
        old_error_rate = sum(not is_passed for is_passed, _ in pairs) / max(len(pairs), 1)
        tolerance = max(tolerance, _ERROR_TOLERANCE * old_error_rate)
        results.append(RefitValidation(f"{kind} {name}", len(pairs), *counts, tolerance))
    return next((result for result in results if result.is_rejected), results[0])
