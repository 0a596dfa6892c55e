"""Decodes bytes to text by their byte order mark, their label, or detection."""

import codecs
import encodings
import encodings.aliases
import functools
import re
lazy import pkgutil

lazy import chardet
lazy import webencodings

_SAMPLE_SIZE = 2048
_META_SEARCH_SIZE = 4096
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BOM_PREFIXES = tuple(_BYTE_ORDER_MARKS)
_DECLARED_CHARSET = re.compile(
    rb"""<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*+=[\s"']*+([\w.:-]{1,40})""", re.I
)
_NON_ASCII = re.compile(rb"[\x1b\x80-\xff]")  # ESC starts the shift sequences of ISO 2022

# Overrides of the WHATWG labels, and labels that neither WHATWG nor Python has.
# "ascii" is often wrong, so it is treated as undeclared.
_MAIL_CODECS = {
    **dict.fromkeys(("", "ascii", "us-ascii")),
    **dict.fromkeys(("cp50220", "cp50221", "cp50222", "iso-2022-jp-ms"), "iso2022_jp"),
    **dict.fromkeys(("cp51932", "eucjp-ms"), "euc_jp"),
    "utf-8": "utf-8",
    "utf-16": "utf-16",
}
_SUPERSETS = {"gbk": "gb18030", "gb2312": "gb18030", "euc_jp": "euc_jis_2004", "euc_kr": "cp949"}
# Modules of the `encodings` package that are not character sets, apart from "*_codec".
_NON_CHARSETS = frozenset(
    """
    aliases ascii charmap idna mbcs oem punycode raw_unicode_escape rot_13 undefined unicode_escape
    """.split()  # noqa: SIM905
)
_CODE_PAGE = re.compile(r"(?:cp|ibm|windows|ms|dos|ccsid)_?0*(\d+)")
_JIS_SHIFT = re.compile(rb"(\x1b(?:\([BJHI]|\$[@B]|\$\([BD])|[\x0e\x0f])")
_KATAKANA = re.compile(rb"(?=[\xa1-\xdf])")
_BYTE_PAIR = re.compile(rb"[\xa1-\xfe]{2}")
_SET_HIGH_BIT = bytes(byte | 0x80 if 0x21 <= byte <= 0x7E else byte for byte in range(256))


def decode_text(
    data: bytes, charset: str, *, is_markup: bool = False, sample_size: int = _SAMPLE_SIZE
) -> str:
    """Decode by the BOM, else `charset`, else a `<meta>` if `is_markup`, else by detection.

    Detection reads `sample_size` bytes, from just before the first that is not ASCII.
    """
    if data.startswith(_BOM_PREFIXES):
        bom = next(filter(data.startswith, _BOM_PREFIXES))
        return data.decode(_BYTE_ORDER_MARKS[bom], "replace")
    codec = lookup_codec(charset)
    if not codec and data.isascii() and b"\x1b" not in data:
        return data.decode()
    if not codec and is_markup and (meta := _DECLARED_CHARSET.search(data, 0, _META_SEARCH_SIZE)):
        codec = lookup_codec(meta[1].decode())
        if codec and codec.startswith(("utf-16", "utf-32")):  # the declaration itself was ASCII
            codec = "utf-8"
    return _decode_with_codec(data, codec or _detect_codec(data, sample_size))


def decode_fragment(data: bytes, charset: str) -> str:
    """Decode a few words of a header. With no usable `charset`, they are UTF-8 or else cp1252.

    A message can have thousands of fragments, and detection takes a millisecond for each.
    """
    if codec := lookup_codec(charset):
        return _decode_with_codec(data, codec)
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def replace_surrogates(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()


def _detect_codec(data: bytes, sample_size: int) -> str:
    first = _NON_ASCII.search(data)
    start = max(first.start() - 64, 0) // 4 * 4 if first else 0
    result = chardet.detect(
        data[start:], encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=sample_size
    )
    return lookup_codec(result["encoding"] or "") or "cp1252"


def _decode_with_codec(data: bytes, codec: str) -> str:
    if codec == "iso2022_jp":
        data, codec = _convert_jis_to_euc(data), "euc_jis_2004"
    text = data.decode(codec, "replace")
    return replace_surrogates(text) if codec == "utf-7" else text


def _convert_jis_to_euc(data: bytes) -> bytes:
    """Python has no ISO-2022-JP codec with both NEC symbols and half-width katakana."""
    segments = _JIS_SHIFT.split(data)
    converted = bytearray(segments[0])
    for shift, segment in zip(segments[1::2], segments[2::2], strict=True):
        if shift in (b"\x1b(I", b"\x0e"):
            converted += _KATAKANA.sub(b"\x8e", segment.translate(_SET_HIGH_BIT))
        elif shift == b"\x1b$(D":
            converted += _BYTE_PAIR.sub(b"\x8f\\g<0>", segment.translate(_SET_HIGH_BIT))
        else:
            converted += segment.translate(_SET_HIGH_BIT) if b"$" in shift else segment
    return bytes(converted)


@functools.lru_cache(maxsize=256)
def lookup_codec(charset: str) -> str | None:
    """Return the name of the Python codec for a charset label, if there is one."""
    label = charset.lower().partition("*")[0]  # RFC 2231 5: a language may follow
    if label in _MAIL_CODECS or not label.isascii():
        codec = _MAIL_CODECS.get(label)
    elif (encoding := webencodings.lookup(label)) and encoding.name not in (
        "replacement",
        "x-user-defined",
    ):
        codec = str(encoding.codec_info.name)
    else:
        codec = _lookup_python_codec(label)
    return codec and _SUPERSETS.get(codec, codec)


def _lookup_python_codec(label: str) -> str | None:
    name = encodings.normalize_encoding(label.removeprefix("x-"))
    if name not in encodings.aliases.aliases and (code_page := _CODE_PAGE.fullmatch(name)):
        name = f"cp{code_page[1].zfill(3)}"
    module = _list_charset_modules().get(encodings.aliases.aliases.get(name, name).replace("_", ""))
    return module and codecs.lookup(module).name


@functools.cache
def _list_charset_modules() -> dict[str, str]:
    """Map names without underscores to modules. `codecs.lookup` tries an import for any label."""
    return {
        name.replace("_", ""): name
        for _, name, _ in pkgutil.iter_modules(encodings.__path__)
        if name not in _NON_CHARSETS and not name.startswith("_") and not name.endswith("_codec")
    }
