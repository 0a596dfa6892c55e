"""Compression, line ends, and the formats that are refused."""

import bz2
import gzip
import lzma
import resource
import shutil
import subprocess
import sys
from compression import zstd

import lz4.block
import lz4.frame
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamd.errors import UserError
from spamd.sources.reader import SourceReader
from tests.support.daemon import run_spamd
from tests.support.samples import build_message

MESSAGES = [build_message("ham", index) for index in range(600)]
MBOX = b"".join(b"From - Mon Jan 04 10:00:00 2027\n%s\n" % raw for raw in MESSAGES)


def compress_dovecot_lz4(data, block_size=2**16):
    blocks = [
        lz4.block.compress(data[offset : offset + block_size], store_size=False)
        for offset in range(0, len(data), block_size)
    ]
    header = b"Dovecot-LZ4\r\x2a\x9b\xc5" + block_size.to_bytes(4)
    return header + b"".join(len(block).to_bytes(4) + block for block in blocks)


COMPRESSORS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zstd": zstd.compress,
    "lz4": lz4.frame.compress,
    "dovecot-lz4": compress_dovecot_lz4,
}
with_each_compressor = pytest.mark.parametrize("compress", COMPRESSORS.values(), ids=COMPRESSORS)


def read_contents(path):
    return [item.content for item in SourceReader().read_messages([str(path)])]


@with_each_compressor
@pytest.mark.parametrize("line_ending", [b"\n", b"\r"])
def test_compressed_files_with_any_line_ending(tmp_path, compress, line_ending):
    (tmp_path / "1").write_bytes(compress(MESSAGES[0].replace(b"\n", line_ending)))
    (tmp_path / "2").write_bytes(compress(MBOX.replace(b"\n", line_ending)))
    (tmp_path / "3").write_bytes(MESSAGES[0].replace(b"\n", line_ending))
    assert read_contents(tmp_path) == [MESSAGES[0], *MESSAGES, MESSAGES[0]]


@with_each_compressor
@given(offset=st.integers(20, 120), value=st.none() | st.binary(min_size=1, max_size=4))
def test_corrupt_data_raises_only_user_errors(tmp_path_factory, compress, offset, value):
    data, path = compress(MESSAGES[0]), tmp_path_factory.getbasetemp() / "corrupt"
    path.write_bytes(data[:offset] + (value + data[offset + len(value) :] if value else b""))
    try:
        contents = read_contents(path)
    except UserError as error:
        assert str(path) in str(error)
    else:  # not every format has a checksum
        assert value and len(contents) == 1


@with_each_compressor
def test_decompression_bomb_is_refused_under_a_memory_cap(tmp_path, compress):
    raw = b"From - Mon Jan 04 10:00:00 2027\nSubject: a\n\n" + b"a" * 2**20 + b"\n\n"
    data = compress(raw * 8)
    header_size = 19 if compress is compress_dovecot_lz4 else 0
    (tmp_path / "bomb").write_bytes(data + data[header_size:] * 300)  # 2.4 GB

    def limit_resources():
        resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2)
        resource.setrlimit(resource.RLIMIT_FSIZE, (64 * 2**20,) * 2)

    result = run_spamd(
        "train", "--state", "state", "ham=bomb", cwd=tmp_path, preexec_fn=limit_resources
    )
    assert result.stderr.startswith("spamd: bomb expands to more than 100 times its size")


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (lz4.frame.compress(MESSAGES[0]), "-m pip install lz4"),
        (compress_dovecot_lz4(MESSAGES[0]), "-m pip install lz4"),
        (gzip.compress(MESSAGES[0])[:-20], "is corrupt or truncated"),
    ],
    ids=["lz4", "dovecot-lz4", "truncated-gzip"],
)
def test_errors_without_the_lz4_package(tmp_path, content, expected_error):
    (tmp_path / "message").write_bytes(content)
    (tmp_path / "lz4.py").write_text("raise ModuleNotFoundError(name='lz4')")
    program = "from spamd.cli import main; main()"  # -c imports from the working directory first
    command = [sys.executable, "-c", program, "classify", "--state", "state", "message"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stderr.splitlines()[-1].startswith("spamd: message ")
    assert expected_error in result.stderr


def test_small_bombs_share_one_allowance(tmp_path):
    for index in range(5):
        (tmp_path / str(index)).write_bytes(gzip.compress(b"To: a\n\n" + b"a" * 10 * 2**20))
    with pytest.raises(UserError, match="expands to more than"):
        read_contents(tmp_path)


@pytest.mark.parametrize(
    ("content", "expected_name"),
    [
        (b"2 M1e C6b3de017\n\x01\x02N  00001E6\n" + MESSAGES[0], "dbox"),
        (b"CRYPTED\x03\x07\x02\0\0\0\x02", "encrypted"),
        (b"!BDN\x01\x02\x03\x04SM\x17\0", "Outlook"),
        (b"\x01\x01\x01\x01\n" + MESSAGES[0], "MMDF"),
    ],
)
@pytest.mark.parametrize("source", ["{}/cur/1", "ham={}/cur/1", "{}", "ham={}"])
def test_unsupported_store_is_refused_by_name(tmp_path, content, expected_name, source):
    (tmp_path / "cur").mkdir()
    (tmp_path / "cur/1").write_bytes(content)
    with pytest.raises(UserError, match=f"is .*{expected_name}.*imaps://USER@HOST"):
        list(SourceReader().read_labelled([source.format(tmp_path)]))


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar"])
def test_archive_is_refused_by_name(tmp_path, archive_format):
    (tmp_path / "mail").mkdir()
    (tmp_path / "mail/1").write_bytes(MESSAGES[0])
    path = shutil.make_archive(tmp_path / "mail", archive_format, tmp_path / "mail")
    with pytest.raises(UserError, match=f"is a {archive_format[-3:]} archive; extract it"):
        read_contents(path)
