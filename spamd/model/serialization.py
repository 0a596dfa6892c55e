"""Encodes and decodes the model file. docs/model.md specifies the format."""

import os
import struct
from pathlib import Path

import msgspec
import numpy as np
import xxhash

from spamd.features.hashing import BUCKET_BITS, TOKENIZER_VERSION
from spamd.features.signatures import BIN_COUNT
from spamd.message.buffer import Buffer
from spamd.model.adjustments import ADJUSTMENT_TYPE
from spamd.model.calibration import Calibration
from spamd.model.corrections import RECORD_TYPE, CorrectionSet
from spamd.model.errors import ModelError, NewerFormatError
from spamd.model.model import Model
from spamd.model.settings import ModelSettings
from spamd.model.vocabulary import HashedVocabulary, WordVocabulary
from spamd.model.weight_matrix import FIRST_CLASS_COLUMN, WeightMatrix

MAGIC = b"spamd\0nb"
FORMAT_VERSION = 2
# Magic, format version, tokenizer version, file size, checksum of the remaining bytes.
_PREAMBLE = struct.Struct("<8sIIQQ")
_LENGTH = struct.Struct("<Q8x")
_ALIGNMENT = 16
_NO_DATA = memoryview(b"")


class _Metadata(msgspec.Struct):
    """The file's JSON chunk. Its encoded field names are part of the format."""

    samples: dict[str, int]
    settings: ModelSettings
    totals: list[float]
    smoothing: float
    smoothing_total: float = msgspec.field(name="extra")
    scale: float
    log_priors: list[float]
    starter_weight: float
    top_tokens: dict[str, list[tuple[str, float]]]
    created: float
    authors: tuple[str, ...] = ()
    min_familiarity: float = 0.0


def encode_model(model: Model) -> bytes:
    matrix = model.matrix
    metadata = _Metadata(
        samples=dict(model.samples),
        settings=model.settings,
        totals=matrix.totals.tolist(),
        smoothing=matrix.smoothing,
        smoothing_total=matrix.smoothing_total,
        scale=model.calibration.scale,
        log_priors=model.calibration.log_priors.tolist(),
        starter_weight=model.starter_weight,
        top_tokens=dict(model.top_tokens),
        created=model.created,
        min_familiarity=model.min_familiarity,
        authors=model.corrections.authors,
    )
    chunks = (
        msgspec.json.encode(metadata),
        model.vocabulary.to_bytes(),
        matrix.rows.astype(_get_matrix_dtype(model.settings), copy=False).data.cast("B"),
        model.held_out_scores.astype("<f8").tobytes(),
        model.held_out_labels.astype("<u2").tobytes(),
        model.adjustments.tobytes(),
        model.corrections.records.tobytes(),
        model.corrections.signatures.tobytes(),
        model.corrections.band_index.astype("<u8", copy=False).tobytes(),
    )
    segments: list[bytes | memoryview] = []
    for chunk in chunks:
        segments += _LENGTH.pack(len(chunk)), chunk, bytes(-len(chunk) % _ALIGNMENT)
    checksum = xxhash.xxh3_64()
    for segment in segments:
        checksum.update(segment)
    size = _PREAMBLE.size + sum(map(len, segments))
    preamble = _PREAMBLE.pack(
        MAGIC, FORMAT_VERSION, model.tokenizer_version, size, checksum.intdigest()
    )
    return b"".join([preamble, *segments])


def decode_model(data: Buffer) -> Model:
    """Decode a model. Its arrays are views of `data`, which must not be modified."""
    if data[: len(MAGIC)] != MAGIC[: len(data)]:
        raise ModelError("not a spamd model")
    if len(data) < _PREAMBLE.size:
        raise ModelError(f"the model is truncated: it has only {len(data)} bytes")
    _, format_version, tokenizer_version, size, checksum = _PREAMBLE.unpack_from(data)
    if format_version > FORMAT_VERSION or tokenizer_version > TOKENIZER_VERSION:
        raise NewerFormatError(
            f"the model is from a newer spamd (format {format_version}, "
            f"tokenizer {tokenizer_version}; this one "
            f"reads {FORMAT_VERSION} and {TOKENIZER_VERSION}); upgrade spamd, or run `spamd train`"
        )
    if len(data) < size:
        raise ModelError(f"the model is truncated: it has {len(data)} of {size} bytes")
    body = memoryview(data)[_PREAMBLE.size :]
    if not format_version or len(data) != size or xxhash.xxh3_64_intdigest(body) != checksum:
        raise ModelError("the model is corrupt: its checksum does not match")
    try:
        return _decode_chunks(*_split_chunks(body)).replace(tokenizer_version=tokenizer_version)
    except (ValueError, TypeError, struct.error, msgspec.MsgspecError) as error:
        raise ModelError(f"the model is malformed: {error}") from error


def _split_chunks(body: memoryview) -> list[memoryview]:
    chunks = []
    while body:
        (length,) = _LENGTH.unpack_from(body)
        chunks.append(body[_LENGTH.size :][:length])
        body = body[_LENGTH.size + length + -length % _ALIGNMENT :]
    return chunks


def _decode_chunks(
    metadata_json: memoryview,
    vocabulary_data: memoryview,
    matrix_data: memoryview,
    score_data: memoryview,
    label_data: memoryview,
    # Format 1 ends here.
    adjustment_data: memoryview = _NO_DATA,
    record_data: memoryview = _NO_DATA,
    signature_data: memoryview = _NO_DATA,
    band_data: memoryview = _NO_DATA,
) -> Model:
    metadata = msgspec.json.decode(metadata_json, type=_Metadata)
    class_count, settings = len(metadata.samples), metadata.settings
    # Class names are written to a header, and an imported file is untrusted.
    if not class_count or not all(name.isprintable() and name for name in metadata.samples):
        raise ValueError("a class name is empty or not printable")
    vocabulary: HashedVocabulary | WordVocabulary
    if settings.is_textbook:
        vocabulary = WordVocabulary(str(vocabulary_data, "utf-8").split(), settings)
    else:
        buckets = np.frombuffer(vocabulary_data, "<u4")
        if (buckets[1:] <= buckets[:-1]).any() or (buckets[-1:] >> BUCKET_BITS).any():
            raise ValueError(f"hash buckets must be strictly ascending and below 2**{BUCKET_BITS}")
        vocabulary = HashedVocabulary(buckets)
    rows = np.frombuffer(matrix_data, _get_matrix_dtype(settings))
    held_out_labels = np.frombuffer(label_data, "<u2").astype(np.intp)
    if (held_out_labels >= class_count).any():
        raise ValueError(f"a held-out label is out of range for {class_count} classes")
    return Model(
        samples=metadata.samples,
        settings=settings,
        vocabulary=vocabulary,
        matrix=WeightMatrix(
            rows=rows.reshape(len(vocabulary) + 1, FIRST_CLASS_COLUMN + class_count),
            totals=np.reshape(metadata.totals, class_count),
            smoothing=metadata.smoothing,
            smoothing_total=metadata.smoothing_total,
            is_normalized=not settings.is_textbook,
            damping=metadata.starter_weight,
        ),
        calibration=Calibration(metadata.scale, np.reshape(metadata.log_priors, class_count)),
        starter_weight=metadata.starter_weight,
        min_familiarity=metadata.min_familiarity,
        held_out_scores=np.frombuffer(score_data, "<f8").reshape(len(held_out_labels), class_count),
        held_out_labels=held_out_labels,
        adjustments=np.frombuffer(adjustment_data, ADJUSTMENT_TYPE),
        corrections=_decode_corrections(metadata, record_data, signature_data, band_data),
        top_tokens=metadata.top_tokens,
        created=metadata.created,
    )


def _decode_corrections(
    metadata: _Metadata, record_data: memoryview, signature_data: memoryview, band_data: memoryview
) -> CorrectionSet:
    records, band_index = np.frombuffer(record_data, RECORD_TYPE), np.frombuffer(band_data, "<u8")
    signatures = np.frombuffer(signature_data, np.uint8).reshape(len(records), BIN_COUNT)
    if (
        (records["class_index"] >= len(metadata.samples)).any()
        or (records["author_index"] >= len(metadata.authors)).any()
        or (band_index.view("<u4")[::2] >= len(records)).any()
    ):
        raise ValueError("a correction's class, author or index entry is out of range")
    return CorrectionSet(metadata.authors, records, signatures, band_index)


def _get_matrix_dtype(settings: ModelSettings) -> str:
    return "<f8" if settings.is_textbook else "<f4"


def read_model(path: str | os.PathLike[str]) -> Model:
    """Read a model into memory. With mmap, overwriting the file in place would raise SIGBUS."""
    try:
        return decode_model(Path(path).read_bytes())
    except ModelError as error:
        raise type(error)(f"{path}: {error}") from None
