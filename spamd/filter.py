"""The scoring API used by every protocol, command and library caller."""

import mmap
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import msgspec

from spamd.config.schema import CURRENT_MODEL
from spamd.features.hashing import map_ngrams_to_words
from spamd.features.signatures import compute_signature
from spamd.message import header_edits
from spamd.message.buffer import Buffer
from spamd.message.document import Document
from spamd.model import serialization
from spamd.model.corrections import Correction
from spamd.model.kernel import compute_probabilities
from spamd.model.model import Model, Scores
from spamd.model.personalization import Prediction, personalize
from spamd.model.settings import ModelSettings
from spamd.model.starter import CLASSES, load_starter
from spamd.model.verdict import UNFAMILIAR_SPAM_THRESHOLD, UNSURE, VerdictPolicy

# The normalized names under which one person may have labelled mail.
type UserNames = Sequence[str]
_NO_USER: Sequence[UserNames] = ((),)
_BATCH_SIZE = 32

# A ham and spam model with fewer samples than this in a class may tag mail, but not reject it.
MIN_SAMPLES_TO_REJECT = 200

type DkimResult = Literal["pass", "fail", "temperror"]
type OverrideReason = Literal["allowed", "blocked", "correspondent"]

OVERRIDE_REASONS = ("allowed", "blocked", "correspondent")
DKIM_RESULTS = ("pass", "fail", "temperror")


class SenderMatch(NamedTuple):
    """A sender list entry or a correspondent that matched. The field names are JSON keys."""

    reason: OverrideReason
    sender: str  # the address in From
    pattern: str
    scope: str
    dkim: DkimResult | None = None  # None if it needs no signature


class Outcome(msgspec.Struct, frozen=True, gc=False):
    """The classification result for one message."""

    verdict: str  # a class, or "unsure"
    probabilities: dict[str, float]
    scores: dict[str, float]  # log scores, which rank messages even where probabilities saturate
    model: str  # the model's id
    starter: bool  # the model is the starter
    unwanted: bool  # the verdict is an unwanted class
    spam_probability: float  # summed over the unwanted classes
    spam_threshold: float
    reason: Literal["model", "correction"] | OverrideReason = "model"
    # The shared model's own probability of the verdict, or 0 if it is too young to reject mail.
    reject_probability: float = 0.0
    adjustment: float = 0.0  # the user's, in log odds of the unwanted classes
    correction: Correction | None = None  # the one that moved the scores
    sender_match: SenderMatch | None = None  # the one that set the verdict, or that failed DKIM

    @property
    def is_ham(self) -> bool:
        return not self.unwanted and self.verdict != UNSURE

    @property
    def is_overridden(self) -> bool:
        return self.reason in OVERRIDE_REASONS

    @property
    def headers(self) -> list[tuple[str, str]]:
        headers = [
            ("X-Spam-Class", self.verdict),
            ("X-Spam-Probability", f"{self.spam_probability:.4f}"),
            ("X-Spam-Model", f"{self.model} (starter)" if self.starter else self.model),
        ]
        return headers if self.reason == "model" else [*headers, ("X-Spam-Reason", self.reason)]

    def to_json(self) -> dict[str, object]:
        """Return the object that `classify --json` and the HTTP API share."""
        return {
            "class": self.verdict,
            "spam_probability": self.spam_probability,
            "probabilities": self.probabilities,
            "scores": self.scores,
            "model": self.model,
            "reason": self.reason,
        }

    def build_edits(self, raw: Buffer) -> Iterator[header_edits.Edit]:
        """Yield the edits that add the X-Spam-* headers and remove forged copies."""
        return header_edits.build_header_edits(raw, self.headers)

    def stamp(self, raw: Buffer) -> bytes:
        """Return `raw` with the header edits applied."""
        return header_edits.apply_edits(raw, self.build_edits(raw))


def merge_outcomes(outcomes: Sequence[Outcome]) -> Outcome:
    """Return the outcome for one copy that serves all: unwanted only if it is so for everyone.

    It names a correction only if that applied to all, since the others would see it.
    """
    merged = min(outcomes, key=lambda each: (each.unwanted, not each.is_ham, each.spam_probability))
    if all(outcome.reason == merged.reason for outcome in outcomes):
        return merged
    return msgspec.structs.replace(merged, reason="model", correction=None, sender_match=None)


class Explanation(NamedTuple):
    """The score difference between two classes. `score` is the sum of all the other weights."""

    outcome: Outcome
    toward: str  # the class that positive weights favour; the unwanted one, if only one is
    against: str
    score: float  # log score of `toward` minus that of `against`
    prior: float
    tokens: list[tuple[str, float]]  # by descending absolute weight; n-grams count for their words
    adjustment: float
    correction_weight: float

    def with_sender_policy(self, final: Outcome) -> Self:
        """Take the verdict of `final`, if a sender matched. The weights stay the model's."""
        if not final.sender_match:
            return self
        outcome = msgspec.structs.replace(final, correction=self.outcome.correction)
        return self._replace(outcome=outcome)

    def to_json(self) -> dict[str, object]:
        """Return every field except `outcome`, and the correction that applied."""
        fields = self._asdict()
        del fields["outcome"], fields["correction_weight"]
        fields["tokens"] = [{"token": token, "weight": weight} for token, weight in self.tokens]
        correction, sender_match = self.outcome.correction, self.outcome.sender_match
        fields["sender_match"] = sender_match and sender_match._asdict()
        fields["correction"] = correction and {
            "id": correction.id,
            "class": correction.class_name,
            "user": correction.user or None,
            "learned": correction.learned,
            "similarity": correction.similarity,
            "weight": self.correction_weight,
        }
        return fields


class Filter:
    """Scores messages with one model. Immutable and thread-safe.

    `settings` override the model's thresholds and unwanted classes.
    """

    def __init__(self, model: Model, settings: ModelSettings | None = None) -> None:
        self.model = model
        self.policy = VerdictPolicy(model, settings or model.settings)
        is_default_binary = model.classes == CLASSES and not model.settings.is_textbook
        self.may_reject = not model.uses_starter and not (
            is_default_binary and min(model.samples.values()) < MIN_SAMPLES_TO_REJECT
        )
        self.check_text("")  # builds the vocabulary index before the first message

    @classmethod
    def load(cls, path: str | os.PathLike[str], settings: ModelSettings | None = None) -> Self:
        """Load a model file, or the model that a state directory serves."""
        if Path(path).is_dir():
            return cls.for_site(path, settings)
        return cls(serialization.read_model(path), settings)

    @classmethod
    def for_site(cls, state: str | os.PathLike[str], settings: ModelSettings | None = None) -> Self:
        """Load the current model of the state directory `state`, or the starter if it has none."""
        try:
            model = serialization.read_model(Path(state, CURRENT_MODEL))
        except FileNotFoundError:
            model = load_starter()
        return cls(model, settings)

    def check(self, raw: Buffer) -> Outcome:
        """Score a message given as raw RFC 5322 bytes."""
        if isinstance(raw, str):
            raise TypeError("check() takes a message as bytes; for plain text use check_text()")
        document = Document.parse(raw if isinstance(raw, bytes | mmap.mmap) else bytes(raw))
        return self._create_outcomes(document, _NO_USER, self.model.score(document))[0]

    def check_text(self, text: str) -> Outcome:
        """Score plain text, such as an SMS or a form comment."""
        document = Document.from_text(text)
        return self._create_outcomes(document, _NO_USER, self.model.score(document))[0]

    def check_all(self, documents: Iterable[Document]) -> Iterator[Outcome]:
        """Score documents in order. Consumes them in batches, which is faster per document."""
        return (outcome for [outcome] in self.check_each((each, _NO_USER) for each in documents))

    def check_each(
        self, requests: Iterable[tuple[Document, Sequence[UserNames]]]
    ) -> Iterator[list[Outcome]]:
        """Score each document once, and yield its outcome for each of its users.

        A user with no corrections of their own, such as `()`, gets the site-wide outcome.
        """
        # Running each stage on many documents keeps its code and data in the CPU's cache.
        for batch in batched(requests, _BATCH_SIZE, strict=False):
            results = self.model.score_all([document for document, _ in batch])
            yield from [
                self._create_outcomes(document, users, result)
                for (document, users), result in zip(batch, results, strict=True)
            ]

    def _create_outcomes(
        self, document: Document, users: Sequence[UserNames], result: Scores
    ) -> list[Outcome]:
        policy, corrections, classes = self.policy, self.model.corrections, self.model.classes
        scores, importance, features = result
        probabilities = compute_probabilities(scores)
        verdict, spam_probability = policy.decide(scores, probabilities, importance)
        is_doubtful = verdict in policy.unwanted and spam_probability < UNFAMILIAR_SPAM_THRESHOLD
        if is_doubtful and not self.model.is_familiar(features):
            verdict, importance = UNSURE, [0.0] * len(importance)
        shared = Prediction(scores, probabilities, verdict, spam_probability)
        if not corrections.site_count and all(map(corrections.by_user.keys().isdisjoint, users)):
            return [self._create_outcome(shared, shared)] * len(users)
        signature = compute_signature(document, features)
        site_match = corrections.match_site(signature, classes)
        outcomes = []
        for user in users:
            adjustment, user_match = corrections.match_user(user, signature, classes)
            prediction = personalize(
                policy, shared, importance, adjustment, (site_match, user_match)
            )
            outcomes.append(self._create_outcome(prediction, shared))
        return outcomes

    def _create_outcome(self, prediction: Prediction, shared: Prediction) -> Outcome:
        scores, probabilities, verdict, spam_probability, adjustment, correction, is_overruled = (
            prediction
        )
        model, policy, classes = self.model, self.policy, self.model.classes
        may_reject = self.may_reject and verdict == shared.verdict and verdict != UNSURE
        return Outcome(
            verdict,
            dict(zip(classes, probabilities)),  # noqa: B905
            dict(zip(classes, scores)),  # noqa: B905
            model.id,
            model.uses_starter,
            verdict in policy.unwanted,
            spam_probability,
            policy.spam_threshold,
            "correction" if is_overruled else "model",
            shared.probabilities[classes.index(verdict)] if may_reject else 0.0,
            adjustment,
            correction,
        )

    def describe_model(self, top_token_count: int | None = None) -> dict[str, Any]:
        """Return the object that `model show --json` and the HTTP API share."""
        model, policy = self.model, self.policy
        return {
            "id": model.id,
            "created": model.created,
            "preset": model.settings.preset or "default",
            "starter": model.uses_starter,
            "samples": dict(model.samples),
            "unwanted": policy.unwanted,
            "spam_threshold": policy.spam_threshold,
            "ham_threshold": policy.ham_threshold,
            "thresholds": {"ham": policy.ham_threshold, "spam": policy.spam_threshold},
            "held_out": msgspec.to_builtins(model.held_out),
            "top_tokens": {
                label: tokens[:top_token_count] for label, tokens in model.top_tokens.items()
            },
        }

    def explain(self, document: Document, user: UserNames = ()) -> Explanation:
        """Compare the most probable unwanted class with the most probable other class.

        If either group is empty, compare the two most probable classes.
        """
        [[outcome]] = self.check_each([(document, [user])])
        ranked = sorted(outcome.scores, key=outcome.scores.__getitem__, reverse=True)
        unwanted_classes = [label for label in ranked if label in self.policy.unwanted]
        ham_classes = [label for label in ranked if label not in unwanted_classes]
        toward, against = (
            (unwanted_classes[0], ham_classes[0])
            if unwanted_classes and ham_classes
            else (ranked * 2)[:2]
        )
        toward_index, against_index = map(self.model.classes.index, (toward, against))
        weights_by_token = {
            token: float(weights[toward_index]) - float(weights[against_index])
            for token, weights in self.model.compute_token_contributions(document).items()
        }
        tokens = list(_merge_ngrams(weights_by_token, document).items())
        log_priors = self.model.calibration.log_priors.tolist()
        prior = log_priors[toward_index] - log_priors[against_index]
        score = outcome.scores[toward] - outcome.scores[against]
        tokens.sort(key=lambda token: -abs(token[1]))
        uncorrected_score = prior + sum(weight for _, weight in tokens) + outcome.adjustment
        correction_weight = score - uncorrected_score if outcome.correction else 0.0
        return Explanation(
            outcome, toward, against, score, prior, tokens, outcome.adjustment, correction_weight
        )


def _merge_ngrams(weights: dict[str, float], document: Document) -> dict[str, float]:
    """Add the weight of each character n-gram to its word's, in the text or else the subject."""
    merged: dict[str, float] = {}
    words = map_ngrams_to_words(document)
    for token, weight in weights.items():
        if word := words.get(token):
            is_only_in_subject = word not in weights and f"subject:{word}" in weights
            token = f"subject:{word}" if is_only_in_subject else word
        merged[token] = merged.get(token, 0.0) + weight
    return merged
