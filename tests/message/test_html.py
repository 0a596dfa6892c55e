import pytest
import tinycss2
from hypothesis import given
from hypothesis import strategies as st

from spamd.message.budget import Budget
from spamd.message.cache import BoundedCache
from spamd.message.css_syntax import split_rules
from spamd.message.html import render_text
from tests.message.chromium import count_words, open_renderer
from tests.message.hiding import TEMPLATES
from tests.message.strategies import CSS_FRAGMENTS, HTML_FRAGMENTS
from tests.support.requirements import require_program

# Chromium is checked against the same expected texts.
CASES = [
    *((template.replace("FILLER", "x y") + "<p>a", "a") for template in TEMPLATES.values()),
    ("<p>one</p><P>two<br/>three</P><table><td>four<td>five", "one two three four five"),
    ("1 < 2 &amp; 3&nbsp;&gt; 2 &unknown;", "1 < 2 & 3 > 2 &unknown;"),
    ("&lt;b&gt;kept&lt;/b&gt; &amp;amp;", "<b>kept</b> &amp;"),
    ("<!DOCTYPE html><?xml v?><SCRIPT>if (a<b) c()</SCRIPT>a", "a"),
    ("a <!-- never closed", "a"),
    ("a <b never closed", "a"),
    ('<p title="x > y">a', "a"),
    ('a <div style="DISPLAY: none">x<div>y</div>z</div> b', "a b"),
    ('a<div style="display:none">never closed', "a"),
    ('<img style="display:none">a</img>', "a"),
    ("<p>write display:none to hide</p>", "write display:none to hide"),
    ("<template>x</template><noscript>a</noscript><dialog>y</dialog>", "a"),
    ('a<div style="display:inline">b</div><b style="display:block">c</b>', "ab c"),
    ('a<font color=white>x</font>b<i style="font-size:0"> y </i>c', "a bc"),
    # Inheritance
    ('<p style="visibility:hidden">x<b style="visibility:visible">a</b>', "a"),
    ('<p style="font-size:0">x<b style="font-size:14px">a</b><i style="font-size:2em">y', "a"),
    ('<p style="font-size:0">x<font size=1>a</font>', "a"),
    ('<div style="font-size:0"><table><td>a</table></div>', "a"),
    ('<!doctype html>a<div style="font-size:0"><table><td>x</table></div>', "a"),
    ('<p style="opacity:.2">a <b style="opacity:.2">x', "a"),
    ('<p style="color:white">x<a href=y>a</a><a href=y style="color:inherit">z', "a"),
    ("<table><td bgcolor=navy><font color=white>a</font><td><font color=white>x</table>", "a"),
    ('<body bgcolor=black>x<p style="background:#fff">a', "a"),
    ('<p style="background:linear-gradient(red,blue);color:#fff">a', "a"),
    # Declarations that hide nothing
    ('<span style="height:0;overflow:hidden">a</span><p style="height:0">b', "a b"),
    ('<p style="height:0;min-height:40px;overflow:hidden">a', "a"),
    ('<p style="left:-9999px">a', "a"),
    ('<p style="x:\'a;display:none;\'">a<p style="x:url(a;display:none;)">b', "a b"),
    # The cascade
    ('<p style="display:none;display:block">a<p style="display:none;display:bogus">x', "a"),
    ('<p hidden style="display:block">a', "a"),
    ('<style>p{display:none}</style><p style="display:block">a<p>x', "a"),
    ('<style>p{display:none ! important}</style>a<p style="display:block">x', "a"),
    ("<style>#i{display:block}p.c{display:none}</style><p id=i class=c>a<p class=c>x", "a"),
    ("<style>i,DIV b{display:none}</style><b>a</b><div><p><b>x</b><i>y", "a"),
    ("<style>p+p,li:first-child{display:none}</style><p>a<p>x<ul><li>y<li>b", "a b"),
    ("<style>p:not(.c),p:hover{display:none}</style><p class=c>a<p>x", "a"),
    ("<style>/* p{display:none} */ q{content:'} p{display:none}'}</style><p>a", "a"),
    ("<style>@import 'x';.\\63{display:none}</style>a<p class=c>x", "a"),
    # Media queries
    ("<style>p{display:none}@media(max-width:480px){p{display:block}}</style><p>a", "a"),
    ("<style>@media(max-width:480px){p{display:none}}</style><p>a", "a"),
    ("<style>p{display:none}@media print,(max-width:1px){p{display:block}}</style>a<p>x", "a"),
    ("<style media=print>p{display:none}</style><p>a", "a"),
    ("<style>p{color:#fff}@media(prefers-color-scheme:dark){p{background:#000}}</style><p>a", "a"),
]


@pytest.mark.parametrize(("source", "expected"), CASES)
def test_visible_text(source, expected):
    assert render_text(source).visible == expected


def test_chromium_shows_the_expected_texts():
    with open_renderer(require_program("chromium")) as count_visible_words:
        mismatches = [s for s, text in CASES if count_visible_words(s) != count_words(text)]
    assert mismatches == []


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('a<p style="position:absolute;clip:rect(0,0,0,0)">x', "a"),
        ('a<p style="clip-path:inset(50%)">x', "a"),
        ('<p style="color:transparent;background:red;background-clip:text">a', "a"),
        ("<style>p{display:none}b~p{display:block}</style><b></b><p>a", "a"),
        ("<svg><desc>x</desc><text>a</text><text opacity='0'>y</text><text>b</text></svg>", "a b"),
    ],
)
def test_visible_text_that_the_chromium_check_cannot_measure(source, expected):
    assert render_text(source).visible == expected


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("https://a.test/x?id=1", "a.test"),
        ("https://a&#46;test", "a.test"),
        ("//a.test/", "a.test"),
        (" HTTP:\\\\A.test:8080\\b.test", "a.test"),
        ("https:a.test", "a.test"),
        ("ht\ttps://a.\ntest", "a.test"),
        (f"https://{'bank.test-' * 300}:x@y@a.test/@b.test", "a.test"),
        ("https://a.test#@b.test", "a.test"),
        ("https://%61。ｔｅ\u00adst./", "a.test"),
        ("http://0xC0.0.01001/", "192.0.2.1"),
        ("http://3221225985/", "192.0.2.1"),
        ("http://[2001:db8::1]:80/", "[2001:db8::1]"),
        ("www.a.test/x", "www.a.test"),
        ("/path?next=https://a.test", None),
        ("mailto:a@b.test", None),
    ],
)
def test_link_host(url, host):
    assert render_text(f'<a href="{url}">x</a>').link_hosts == ([host] if host else [])


def test_link_hosts_are_distinct_and_exclude_hidden_links():
    source = (
        "<p hidden><a href=//x.test>x</a></p><a href=//a.test><img src=//b.test/i></a>"
        "<form action=//c.test><a href=//a.test/y>y</a>"
    )
    assert render_text(source).link_hosts == ["a.test", "b.test", "c.test"]


@pytest.mark.parametrize(
    "padding",
    [
        "<div>" * 12_000,
        "".join(f"<div {index}>" for index in range(6000)),
        f"<p {' '.join(map(str, range(9000)))}>",
        "<p>" + "".join(f"<b {index}>" for index in range(900)) + "<p> " * 900,
        "<body a>" * 3000,
    ],
    ids=["repeated tags", "nesting", "attributes", "clones", "body tags"],
)
def test_hiding_is_still_evaluated_after_markup_that_exceeds_a_limit(padding):
    assert render_text(f"{padding}<p hidden>x</p><p>a<b>b").visible == "ab"


def test_text_beyond_the_element_budget_is_visible():
    budget = Budget(element_count=3)
    assert render_text("<p>a<p hidden>b", budget).visible == "a b"
    assert budget.is_exceeded


def test_cache_is_bounded_by_key_size():
    cache = BoundedCache(len, 1000)
    assert [cache["x" * length] for length in range(300)] == list(range(300))
    assert sum(map(len, cache)) <= 1300


def join_fragments(fragments):
    return st.lists(st.sampled_from(fragments), max_size=30).map("".join)


@given(join_fragments(CSS_FRAGMENTS + HTML_FRAGMENTS * 2))
def test_text_before_any_markup_is_visible_or_hidden(source):
    result = render_text(f"<p>first</p>{source}")
    assert "first" in result.visible + result.hidden


@given(join_fragments([*"{}{}()[];\"' ab\n", "/*", "*/", "p{a:b}", "@media ", "@import "]))
def test_rules_are_split_as_by_tinycss2(sheet):
    rules = tinycss2.parse_stylesheet(sheet, skip_comments=True, skip_whitespace=True)
    assert len(list(split_rules(sheet))) == sum(
        getattr(rule, "content", None) is not None for rule in rules
    )
