import struct

import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from spamd import Filter
from spamd.model import serialization
from spamd.model.errors import ModelError
from spamd.model.fit import fit_model
from spamd.model.settings import PRESETS, ModelSettings
from spamd.storage.state_directory import replace_file
from tests.model import mail

SAMPLES = mail.generate_samples(4, "ham", "phishing")
DATA = serialization.encode_model(fit_model(SAMPLES, ModelSettings()))


def replace_versions(format_version, tokenizer_version):
    return DATA[:8] + struct.pack("<II", format_version, tokenizer_version) + DATA[16:]


def update_checksum(data):
    return data[:24] + struct.pack("<Q", xxhash.xxh3_64_intdigest(data[32:])) + data[32:]


@pytest.mark.parametrize("preset", PRESETS)
def test_round_trip_preserves_model_after_file_is_overwritten(tmp_path, preset):
    model = fit_model(SAMPLES, ModelSettings(preset=preset, stop_words=("the",))).replace(
        created=12.5
    )
    replace_file(tmp_path / "m", serialization.encode_model(model))
    loaded = serialization.read_model(tmp_path / "m")
    (tmp_path / "m").write_bytes(b"overwritten in place")
    for name in "id", "samples", "settings", "created", "held_out", "top_tokens":
        assert getattr(loaded, name) == getattr(model, name)
    text = mail.generate_text("ham", "new")
    assert Filter(loaded).check_text(text) == Filter(model).check_text(text)


def test_failed_write_keeps_old_file_and_removes_temporary_file(tmp_path, monkeypatch):
    def raise_enospc(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "m").write_bytes(b"old")
    monkeypatch.setattr("os.fsync", raise_enospc)
    with pytest.raises(OSError, match="No space"):
        replace_file(tmp_path / "m", DATA)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "truncated"),
        (b"\x80\x04 a pickle", "not a spamd model"),
        (DATA[:-1], "truncated"),
        (DATA + b"\0", "corrupt"),
        (DATA[:500] + bytes(8) + DATA[508:], "checksum"),
        (replace_versions(serialization.FORMAT_VERSION + 1, 1), "newer spamd"),
        (replace_versions(1, 999), "newer spamd"),
        (update_checksum(DATA.replace(b'"phishing":4', b'"a\\r\\nX:b":4')), "not printable"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_raises_model_error_with_reason(tmp_path, data, reason):
    (tmp_path / "bad.model").write_bytes(data)
    with pytest.raises(ModelError, match=rf"bad\.model: .*{reason}"):
        serialization.read_model(tmp_path / "bad.model")


def test_model_keeps_its_older_tokenizer_version():
    data = replace_versions(serialization.FORMAT_VERSION, 1)
    model = serialization.decode_model(data)
    assert model.tokenizer_version == 1
    assert serialization.encode_model(model) == data


@given(st.integers(0, len(DATA) - 1) | st.integers(0, 40), st.integers(1, 255))
def test_any_modified_byte_is_detected(offset, xor_mask):
    with pytest.raises(ModelError):
        serialization.decode_model(
            DATA[:offset] + bytes([DATA[offset] ^ xor_mask]) + DATA[offset + 1 :]
        )
