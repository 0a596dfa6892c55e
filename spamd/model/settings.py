"""The `model:` section of the config."""

from typing import Annotated, Literal, get_args

import msgspec

type Preset = Literal["default", "set-of-words", "bag-of-words"]
PRESETS: tuple[Preset, ...] = get_args(Preset.__value__)

type Fraction = Annotated[float, msgspec.Meta(gt=0, lt=1)]
type Cost = Annotated[float, msgspec.Meta(gt=0, le=1e9)]


class Costs(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The cost of a false positive and of a false negative, in the same unit."""

    flagged_ham: Cost
    missed_spam: Cost = 1.0


class ModelSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    # None keeps the preset that the site was trained with, and is "default" on a new site.
    preset: Preset | None = None

    # Decision thresholds. A change needs no refit.
    unwanted: tuple[str, ...] = ("spam", "phishing", "junk")
    spam_threshold: Fraction | None = None
    max_flagged_ham: Fraction | None = None
    costs: Costs | None = None
    ham_threshold: Fraction | None = None

    # Hyperparameters of the textbook presets. A change takes effect at the next fit.
    smoothing: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 1.0
    denominator: Literal["two", "classes", "vocabulary"] = "two"
    smoothed_prior: bool = False
    shortest_word: Annotated[int, msgspec.Meta(ge=1)] = 3
    stop_words: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        threshold_keys = ("spam_threshold", "max_flagged_ham", "costs")
        configured_keys = [key for key in threshold_keys if getattr(self, key) is not None]
        if len(configured_keys) > 1:
            raise ValueError(
                f"{' and '.join(configured_keys)} each set the spam threshold; keep one"
            )
        if (self.ham_threshold or 0) > (self.spam_threshold or 1):
            raise ValueError(
                f"ham_threshold {self.ham_threshold} is above "
                f"spam_threshold {self.spam_threshold}; lower it"
            )

    def is_unwanted(self, label: str) -> bool:
        return label.lower() in (name.strip().lower() for name in self.unwanted)

    @property
    def is_textbook(self) -> bool:
        return self.preset not in (None, "default")
