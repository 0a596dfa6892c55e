"""Hypothesis strategies for network input."""

from itertools import pairwise

from hypothesis import strategies as st

_FRAGMENTS = st.sampled_from([b"\r\n", b"\r", b"\n", b".", b"\r\n.", b"a", b" "])
wire_bytes = st.lists(_FRAGMENTS | st.binary(max_size=3), max_size=25).map(b"".join)


@st.composite
def split_randomly(draw, strategy):
    """Draw bytes from strategy, and split them into chunks at random offsets."""
    data = draw(strategy)
    offsets = draw(st.lists(st.integers(0, len(data)), max_size=10) | st.just(range(len(data))))
    return [data[start:end] for start, end in pairwise([0, *sorted(offsets), len(data)])]
