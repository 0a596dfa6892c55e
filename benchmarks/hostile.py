"""Measures CPU time on worst-case 20 MB messages: `python -m benchmarks.hostile [NAME...]`.

Exits with status 1 if any message takes more than MAX_CPU_SECONDS.
"""

import base64
import mmap
import random
import sys
import tempfile
import time
from collections.abc import Callable

from spamd import Filter
from spamd.model.starter import load_starter

MESSAGE_SIZE = 20_000_000
MAX_CPU_SECONDS = 0.25

PLAIN = b"Subject: x\r\n\r\n"
HTML = b"Content-Type: text/html\r\n\r\n"
BASE64 = b"Content-Transfer-Encoding: base64\r\n\r\n"
MULTIPART = b"Content-Type: multipart/mixed; boundary=%b\r\n\r\n"


def repeat_unit(start: bytes, unit: bytes, end: bytes = b"") -> Callable[[], bytes]:
    return lambda: start + unit * (MESSAGE_SIZE // len(unit)) + end


def repeat_part(part: bytes) -> Callable[[], bytes]:
    return repeat_unit(MULTIPART % b"b", b"--b\r\n" + part + b"\r\n")


def nest_multiparts(body: bytes) -> Callable[[], bytes]:
    levels = (MULTIPART % (b"%d" % index) + b"--%d\r\n" % index for index in range(1500))
    return repeat_unit(b"".join(levels) + b"\r\n", body)


def vary_part_headers(header: Callable[[int], bytes]) -> Callable[[], bytes]:
    parts = (b"--b\r\n%b\r\n\r\nx\r\n" % header(index) for index in range(5000))
    return repeat_unit(MULTIPART % b"b" + b"".join(parts), b"x")


def number_units(unit: bytes, size: int, first: int = 0) -> bytes:
    """Repeat `unit` to about `size` bytes, numbering each copy to defeat caches."""
    return b"".join(unit % (first + index) for index in range(size // len(unit % (first + 999))))


def vary_html(build_html: Callable[[int], bytes], part_count: int = 4) -> Callable[[], bytes]:
    """Return `part_count` HTML parts and padding. `build_html` takes a part's first number."""
    parts = (
        b"--b\r\n" + HTML + build_html(index * 10_000) + b"\r\n" for index in range(part_count)
    )
    return lambda: (MULTIPART % b"b" + b"".join(parts) + b"--b\r\n\r\n").ljust(MESSAGE_SIZE, b"x")


def vary_sheet(rule: bytes, body: bytes, size: int = 40_000) -> Callable[[], bytes]:
    return vary_html(lambda first: b"<style>%b</style>%b" % (number_units(rule, size, first), body))


def build_cloned_elements(tag: bytes, size: int, block_count: int) -> Callable[[int], bytes]:
    return lambda first: b"<p>" + number_units(tag, size, first) + b"<p>x" * block_count


def repeat_random_part(header: bytes, size: int, alphabet: bytes) -> Callable[[], bytes]:
    return repeat_part(header + bytes(random.Random(0).choices(alphabet, k=size)))


def build_random_unicode_message() -> bytes:
    code_points = random.Random(0).choices(range(0x10000, 0x110000), k=MESSAGE_SIZE // 4)
    return PLAIN + "".join(map(chr, code_points)).encode()


MESSAGES = {
    "one line": repeat_unit(PLAIN, b"a"),
    "empty lines": repeat_unit(PLAIN, b"\n"),
    "bare CRs": repeat_unit(PLAIN, b"\r"),
    "random bytes": lambda: random.Random(0).randbytes(MESSAGE_SIZE),
    "every character": build_random_unicode_message,
    "one header": repeat_unit(b"Subject: ", b"a "),
    "a header with no colon": repeat_unit(b"From: x\r\n", b"a"),
    "short headers": repeat_unit(b"From: x\n", b"a:\n", b"\ntext"),
    "folded header": repeat_unit(b"Subject:", b"\n "),
    "encoded words": repeat_unit(b"Subject: ", b"=?utf-8?q?a?= "),
    "many encoded fields": repeat_unit(b"", b"To: " + b"=?a?b?YQ==?=x" * 150 + b"\n"),
    "unclosed encoded words": repeat_unit(b"Subject: ", b"=?a "),
    "quoted semicolons": repeat_unit(b"Content-Type: text/plain; ", b'a=";";'),
    "empty parts": repeat_part(b""),
    "text parts": repeat_part(b"\r\n" + b"word " * 40),
    "parts of headers": repeat_part(b"a:\n" * 20_000),
    "parts of content fields": repeat_part(b"Content-Type:\n" * 4000),
    "varied parameters": vary_part_headers(
        lambda index: b"Content-Type: a/b; n=%d" % index + b";a*1*=%" * 280
    ),
    "varied charsets": vary_part_headers(
        lambda index: b"Content-Type: text/plain; charset=%d" % index
    ),
    "attached messages": repeat_unit(b"", b"Content-Type: message/rfc822\r\n\r\n"),
    "1,500 levels": nest_multiparts(b"text\r\n"),
    "1,500 levels of dashes": nest_multiparts(b"--\n"),
    "near boundaries": repeat_unit(MULTIPART % (b"b" * 200), b"\n--" + b"b" * 199),
    "no boundary": repeat_unit(MULTIPART % b"b", b"\n"),
    "base64 padding": repeat_unit(BASE64, b"YQ=="),
    "base64": lambda: (
        BASE64 + base64.encodebytes(random.Random(0).randbytes(MESSAGE_SIZE * 3 // 4))
    ),
    "soft line breaks": repeat_unit(b"Content-Transfer-Encoding: quoted-printable\n\n", b"=\n"),
    "unclosed tags": repeat_unit(HTML, b"<a "),
    "unclosed comments": repeat_unit(HTML, b"<!--"),
    "unclosed styles": repeat_unit(HTML, b"<style><"),
    "nested elements": repeat_unit(HTML, b"<div>"),
    "hidden elements": repeat_part(HTML + b'<p style="display:none">' * 1500 + b"</p>" * 1400),
    "entities": repeat_unit(
        HTML, b"&#x1F600;&notanentityatallnotanentityatall&#99999999999999999999"
    ),
    "links": vary_html(lambda first: number_units(b"<a href=//\xc3\xa9%d>x</a>", 64_000, first)),
    "distinct nested elements": vary_html(lambda first: number_units(b"<div %d>", 64_000, first)),
    "unmatched end tags": vary_html(
        lambda first: number_units(b"<q %d>", 20_000) + number_units(b"</x%d>", 20_000)
    ),
    "attributes": vary_html(lambda first: b"<p %b>x" % number_units(b"%x ", 64_000)),
    "attributes after a comment": vary_html(
        lambda first: b'<!--<a b="--><p %b>">x' % number_units(b"%x ", 60_000)
    ),
    "attributes in small parts": vary_html(lambda _: b"<p %b>x" % number_units(b"%x ", 4000), 64),
    "body attributes": vary_html(
        lambda first: b"".join(
            b"<body %b>" % number_units(b"%x ", 250, 4096 + 60 * index) for index in range(240)
        )
    ),
    "cloned elements": vary_html(build_cloned_elements(b"<b %d>", 9000, 1000)),
    "cloned elements in small parts": vary_html(build_cloned_elements(b"<b %d>", 2000, 300), 64),
    "cloned attributes": vary_html(
        lambda first: b"<p><b %b>" % number_units(b"%x ", 3000) + b"<p>x" * 400
    ),
    "cloned values": vary_html(build_cloned_elements(b'<b a="%30000d">', 31_000, 4000)),
    "inline styles": vary_html(
        lambda first: number_units(b'<i style="color:rgb(1,2,%d)">x</i>', 64_000, first)
    ),
    "declarations": vary_html(
        lambda first: b"<p style='\\%b'>x" % number_units(b"font:%d a;", 63_000, first)
    ),
    "background layers": vary_html(
        lambda first: b"<p style='background:%b'>x" % number_units(b"#%03x ", 63_000)
    ),
    "nested CSS blocks": vary_sheet(b"(((((((((%d", b"x"),
    "nested CSS rules": vary_sheet(b"a:{%d", b"<a>x"),
    "escaped CSS rules": vary_html(
        lambda first: (
            b"<style>@media{@media{a{%b}}}</style><a>x" % number_units(b"\\a:%d,,,;", 63_000, first)
        )
    ),
    "universal rules": vary_sheet(b"*{top:%d}", number_units(b"<p id=%d>x", 20_000)),
    "selector lists": vary_sheet(b"[a],[b],[c],.x%d{top:0}", b"<p>x" * 1000),
    "descendant selectors": vary_sheet(b"x%d q q q{top:0}", number_units(b"<q %d>x", 20_000)),
    "sibling selectors": vary_sheet(b"p:nth-child(%d){top:0}", number_units(b"<p %d>x", 20_000)),
    "media queries": vary_sheet(
        b"@media(min-width:%d0px){q{font-size:99%%}}",
        number_units(b"<q style=top:%d>x", 40_000),
        4000,
    ),
    "style sheets": vary_html(lambda first: number_units(b"<style>a%d{}</style>", 64_000, first)),
    "quoted-printable HTML": repeat_part(
        b"Content-Transfer-Encoding: quoted-printable\r\n" + HTML + b"= \n" * 1_600_000
    ),
    "base64 HTML padding": repeat_part(BASE64[:-2] + HTML + b"YQ==" * 75_000),
    "base64 messages": repeat_part(
        b"Content-Type: message/rfc822\r\n" + BASE64 + base64.encodebytes(b"a:\n" * 200_000)
    ),
    "wrong boundaries": repeat_part(MULTIPART % b"c" + b"--d\n" * 500_000),
    "comments in fields": vary_part_headers(lambda index: b"Content-Type: %d" % index + b"()" * 99),
    "uuencoded lines": repeat_part(b"Content-Transfer-Encoding: x-uuencode\n\n" + b"!\n" * 30_000),
    "uuencoded files": repeat_unit(PLAIN, b"begin 644 A\n"),
    "no charset": repeat_random_part(b"\r\n", 4000, bytes(range(0xA1, 0xFF)) + b" " * 9),
    "ISO-2022-JP shifts": repeat_part(
        b"Content-Type: text/plain; charset=iso-2022-jp\n\n" + b"\x0e1" * 30_000
    ),
    "several attacks": lambda: (
        MULTIPART % b"b"
        + b"".join(
            b"--b\r\n" + HTML + source + b"\r\n"
            for source in (
                b"<p><b %b>" % number_units(b"%x ", 3000) + b"<p>x" * 400,
                number_units(b'<i style="color:rgb(3,4,%d)">x</i>', 60_000),
                number_units(b"<div %d>", 25_000),
            )
        )
    ).ljust(MESSAGE_SIZE, b"\n"),
    "calendar properties": repeat_part(b"Content-Type: text/calendar\n\n" + b"URL:\\,\n" * 9000),
}


def main() -> None:
    spam_filter, max_cpu_seconds = Filter(load_starter()), 0.0
    # Import the lazily loaded libraries, which a process does once.
    spam_filter.check(HTML + b"<style>[a]{color:red}</style><p a>caf\xe9")
    print(f"{'':32} bytes  mapped  (ms)")
    for name in sys.argv[1:] or MESSAGES:
        raw = MESSAGES[name]()
        with tempfile.TemporaryFile() as spool:
            spool.write(raw)
            spool.flush()
            cpu_seconds = []
            for buffer in raw, mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ):
                start = time.process_time()
                spam_filter.check(buffer)
                cpu_seconds.append(time.process_time() - start)
        print(f"{name:32}{cpu_seconds[0] * 1000:6.0f}{cpu_seconds[1] * 1000:8.0f}")
        max_cpu_seconds = max(max_cpu_seconds, *cpu_seconds)
    sys.exit(max_cpu_seconds > MAX_CPU_SECONDS)


if __name__ == "__main__":
    main()
