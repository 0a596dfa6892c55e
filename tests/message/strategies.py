"""Hypothesis strategies for slightly malformed messages."""

from hypothesis import strategies as st

FRAGMENTS = [
    *(b"\n", b"\n\n", b" ", b"\t", b":", b";", b'"', b"=", b"=\n", b"--", b"\xff", b"\0"),
    *(b"Subject: ", b"From: ", b"Received: ", b"X-Spam-Class: ham\n", b"From a b\n"),
    *(b"Content-Type: text/html\n", b"Content-Type: message/rfc822\n\n"),
    b"Content-Type: multipart/mixed; boundary=a\n",
    b"Content-Type: multipart/digest; boundary=ab\n",
    *(b"\n--a\n", b"\n--a--\n", b"\n--ab\n", b"\n--ab--\n", b"Content-Type: text/plain; "),
    *(b"charset=utf-16", b"charset=utf-7", b"charset=gb2312", b"name*0*=utf-8''%e4", b"+2AA-"),
    *(b"Content-Transfer-Encoding: base64\n", b"Content-Transfer-Encoding: quoted-printable\n"),
    *(b"=?utf-8?b?", b"=?x?q?", b"?=", b"YQ==", b"word", b"12", "中文é\u200b".encode()),
    *(b"<p ", b'style="display:none"', b">", b"</p>", b"<!--", b"-->", b"&#", b"&amp;", b"http://"),
    *(b"(", b")", b"\x1b$B", b"\x1b(I", b"charset=iso-2022-jp", b"\xff\xfe", b"<meta charset=gbk>"),
    *(b"name=a.eml", b"name=a.html", b"Content-Type: text/calendar\n\n", b"\nSUMMARY:", b"\nend\n"),
    *(b"Content-Transfer-Encoding: x-uuencode\n", b"\nbegin 644 a.txt\n", b"#86)C\n"),
]  # fmt: skip

CSS_FRAGMENTS = [
    *"{}()[];:,.#*>+~ \n\\\"'/-%@!", "/*", "*/", "<!--", "-->", "p", "b", ".a", "#a", "[a=b]", "0",
    *("@media ", "@import ", "(min-width:", "not ", ":not(", ":nth-child(", ":first-child", "1px"),
    *("display:", "none", "color:", "#fff", "rgb(", "hsl(", "lab(", "color(srgb ", "1e999", "9em"),
    *("font:", "font-size:", "opacity:", "background:", "url(", "var(", "!important", "inherit"),
    *("height:0;", "overflow:hidden;", "position:fixed;", "left:", "margin:", "clip:rect("),
    *("transform:scale(", "clip-path:inset(", "text-indent:", "p{display:none}"),
    *("0 0 0)", "1,2,3)", "9" * 400),
]  # fmt: skip
HTML_FRAGMENTS = [
    *("<p>", "</p>", "<b class=a>", "</b>", "<table>", "<td bgcolor=", "<font color=", "<svg>"),
    *("<style>", "</style>", "<p style='", "'>", "<a href=//", "<select>", "<template>", "<body "),
    *("<", ">", "=", "&#", "word", "<math>", "<frameset>", "<!doctype html>", "0x7f.", "%", "@"),
]  # fmt: skip

messages = st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=3), max_size=40).map(b"".join)
