"""A baseline: logistic regression by FTRL-Proximal (McMahan et al., 2013), on hashed features.

The hyperparameters are Stalwart's defaults. The tokenizer is independent of spamd's features, so
that a change to those does not move the baseline.
"""

import html
import math
import re
import zlib

import numpy as np
from numpy.typing import NDArray

from spamd.evaluation.online import HAM, SPAM, StreamMessage
from spamd.message.document import Document
from spamd.model.verdict import UNSURE

ALPHA, BETA, L1_PENALTY, L2_PENALTY = 2.0, 1.0, 0.001, 0.0001
FEATURE_COUNT = 2**20
HAM_THRESHOLD, SPAM_THRESHOLD = 0.4, 0.6

_HEADER_NAMES = ("subject", "from", "reply-to", "to", "received", "x-mailer", "user-agent")
# Chinese and Japanese have no spaces, so each of their characters is a token.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]{2,40}")
_TAG = re.compile(r"<[^<>]*>")
_URL_HOST = re.compile(r"https?://([\w.-]+)")

type Vector = tuple[NDArray[np.intp], NDArray[np.float64]]  # indices and values


def extract_tokens(document: Document) -> set[str]:
    tokens = {
        f"{name}:{word}"
        for name in _HEADER_NAMES
        for word in _WORD.findall(document.get_field(name).lower())
    }
    for part in document.parts:
        text = part.text.lower()
        tokens.add(f"type:{part.content_type}")
        tokens.update(f"file:{word}" for word in _WORD.findall(part.filename.lower()))
        tokens.update(f"url:{host}" for host in _URL_HOST.findall(text))
        if part.content_type == "text/html":
            text = html.unescape(_TAG.sub(" ", text))
        tokens.update(_WORD.findall(text))
    return tokens


def vectorize_document(document: Document) -> Vector:
    """Return the L2-normalized, signed hashes of the tokens, and a bias at FEATURE_COUNT."""
    tokens = extract_tokens(document)
    hashes = np.array([zlib.crc32(token.encode(errors="replace")) for token in tokens], np.intp)
    indices, inverse = np.unique(hashes % FEATURE_COUNT, return_inverse=True)
    values = np.bincount(inverse, 1 - 2 * (hashes >> 31))
    return np.append(indices, FEATURE_COUNT), np.append(values / (np.linalg.norm(values) or 1), 1)


class FtrlFilter:
    """An `OnlineFilter` that takes one gradient step for each label."""

    def __init__(self) -> None:
        self._linear_terms = np.zeros(FEATURE_COUNT + 1)  # z in the paper
        self._squared_gradients = np.zeros(FEATURE_COUNT + 1)  # n in the paper

    def classify_message(self, message: StreamMessage) -> str:
        probability = self.predict_probability(vectorize_document(message.case.sample.document))
        if probability >= SPAM_THRESHOLD:
            return SPAM
        return HAM if probability < HAM_THRESHOLD else UNSURE

    def learn_message(self, message: StreamMessage) -> None:
        indices, values = vector = vectorize_document(message.case.sample.document)
        gradients = (self.predict_probability(vector) - (message.label == SPAM)) * values
        old_sums = self._squared_gradients[indices]
        new_sums = old_sums + gradients**2
        sigmas = (np.sqrt(new_sums) - np.sqrt(old_sums)) / ALPHA
        self._linear_terms[indices] += gradients - sigmas * self._compute_weights(indices)
        self._squared_gradients[indices] = new_sums

    def predict_probability(self, vector: Vector) -> float:
        indices, values = vector
        return (1 + math.tanh(self._compute_weights(indices) @ values / 2)) / 2

    def _compute_weights(self, indices: NDArray[np.intp]) -> NDArray[np.float64]:
        terms = self._linear_terms[indices]
        inverse_rates = (BETA + np.sqrt(self._squared_gradients[indices])) / ALPHA + L2_PENALTY
        return -np.sign(terms) * np.maximum(abs(terms) - L1_PENALTY, 0) / inverse_rates
