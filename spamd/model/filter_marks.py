"""Removes what an earlier filter added to the samples: report wrappers and subject tags.

New mail will not have them, so a model that relied on them would catch nothing.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from spamd.message.document import Document
from spamd.message.headers import FIELD_VALUE
from spamd.model.sample import Sample
from spamd.model.settings import ModelSettings

type Words = tuple[str, ...]

_SUBJECT_FIELD = re.compile(rf"(?im)^subject[ \t]*:{FIELD_VALUE}")
_VERDICT_FIELD = re.compile(r"(?im)^x-[\w-]*spam(?:-flag|-status)?[ \t]*:[ \t]*(?:yes|true)")
_DELIMITED = r"[\[({<*#+=!]+[^\])}>*#+=!]{0,30}?\b%s\b[^\])}>*#+=!]{0,30}[\])}>*#+=!]+"
_VERDICT_WORD = "(?:spam|junk|phishing)"
_USUAL_TAG = re.compile(rf"(?i)^(?:{_DELIMITED % _VERDICT_WORD}|{_VERDICT_WORD}\??:)\s*")
# A word ends at white space, or after closing punctuation: a tag may touch the subject.
_WORD = re.compile(r"\S*?[^\s\[({<*【][\])}>*:：】]+|\S+")
_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?")

_MAX_TAG_WORDS, _MAX_TAG_COUNT = 8, 3  # in one subject, at each end
_MIN_SUBJECT_COUNT = 5  # distinct subjects
# Fractions of the unwanted samples' distinct subjects. A plain word must be much more frequent.
_MIN_FRACTION, _MIN_PLAIN_FRACTION = 0.05, 0.3
_MIN_RATIO_TO_WANTED = 4
_MIN_EXTENSION_FRACTION = 0.8  # of a tag's subjects, for the next word to be part of the tag


class FilterMarks:
    """The marks that are found in `samples`, which may be a subsample of the training set."""

    def __init__(self, samples: Iterable[Sample], settings: ModelSettings) -> None:
        self._is_textbook = settings.is_textbook  # those presets count exactly what they are given
        subjects: dict[bool, set[Words]] = {False: set(), True: set()}
        for sample in () if self._is_textbook else samples:
            subject = _USUAL_TAG.sub("", _unwrap_report(sample.document).get_field("subject"))
            if words := _split_words(subject):
                subjects[settings.is_unwanted(sample.label)].add(words)
        wanted, unwanted = list(subjects[False]), list(subjects[True])
        self._prefixes = _find_tags(unwanted, wanted)
        self._suffixes = _find_tags([x[::-1] for x in unwanted], [x[::-1] for x in wanted])

    def clean_sample(self, sample: Sample) -> Sample:
        """Remove the marks, whatever the label: the earlier filter also marked ham."""
        if self._is_textbook:
            return sample
        document = _unwrap_report(sample.document)
        subject = document.get_field("subject")
        if (cleaned := self._remove_tags(subject)) != subject:
            field = f"Subject: {' '.join(cleaned.splitlines())}"
            header = _SUBJECT_FIELD.sub(lambda _: field, document.header, count=1)
            document = Document(header, document.parts)
        return sample._replace(document=document)

    def _remove_tags(self, subject: str) -> str:
        subject = _USUAL_TAG.sub("", subject)
        if not (self._prefixes or self._suffixes):
            return subject
        words, spans = _split_words(subject), [word.span() for word in _WORD.finditer(subject)]
        start = _count_tag_words(words, self._prefixes)
        end = len(words) - _count_tag_words(words[::-1], self._suffixes)
        return subject[spans[start][0] : spans[end - 1][1]] if start < end else ""


def _unwrap_report(document: Document) -> Document:
    """Return the original, if `document` is a filter's report with the original attached."""
    match document.parts:
        case note, original, *parts if (
            original.content_type == "message/rfc822" and note.content_type == "text/plain"
        ):
            inner = Document(original.text, tuple(parts))
            has_same_sender = inner.get_field("from") == document.get_field("from")
            if has_same_sender and _VERDICT_FIELD.search(document.header):
                return inner
    return document


def _split_words(subject: str) -> Words:
    """Numbers become 0, since a tag may hold a score."""
    return tuple(_NUMBER.sub("0", word) for word in _WORD.findall(subject))


def _count_tag_words(words: Words, tags: set[Words]) -> int:
    count = 0
    for _ in range(_MAX_TAG_COUNT):
        lengths = (len(tag) for tag in tags if words[count : count + len(tag)] == tag)
        count += max(lengths, default=0)
    return count


def _find_tags(unwanted: list[Words], wanted: list[Words]) -> set[Words]:
    """Return the words that begin many different unwanted subjects, and few wanted ones."""
    tags: set[Words] = set()
    for _ in range(_MAX_TAG_COUNT):
        wanted_counts = Counter(x[_count_tag_words(x, tags) :][:1] for x in wanted)
        groups = defaultdict(list)
        for words in unwanted:
            if remainder := words[_count_tag_words(words, tags) :]:
                groups[remainder[0]].append(remainder)
        for word, group in groups.items():
            fraction = len(group) / len(unwanted)
            is_plain = word.isalpha() and not word.isupper()
            if (
                len(group) >= _MIN_SUBJECT_COUNT
                and fraction >= (_MIN_PLAIN_FRACTION if is_plain else _MIN_FRACTION)
                and fraction * len(wanted) >= _MIN_RATIO_TO_WANTED * wanted_counts[word,]
                and (tag := _extend_tag(group))
            ):
                tags.add(tag)
    return tags


def _extend_tag(subjects: list[Words]) -> Words:
    """Return the subjects' common prefix, or () if they are variants of one subject."""
    tag: Words = ()
    for length in range(1, _MAX_TAG_WORDS + 2):
        [(prefix, count)] = Counter(words[:length] for words in subjects).most_common(1)
        if count < _MIN_EXTENSION_FRACTION * len(subjects):
            remainder_lengths = sorted(len("".join(words[length - 1 :])) for words in subjects)
            return tag if remainder_lengths[len(subjects) // 2] >= len("".join(tag)) / 2 else ()
        tag = prefix
    return ()
