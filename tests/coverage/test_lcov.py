from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from cloche.core.lcov import Lcov, Source

NUMBERS = st.integers(0, 9)
SOURCES = st.dictionaries(
    st.sampled_from(["a.js", "b, c.js", "é/d.ts"]),
    st.builds(
        Source,
        st.dictionaries(NUMBERS, NUMBERS).map(Counter),
        st.dictionaries(st.tuples(NUMBERS, st.sampled_from(["f", "a,b"])), NUMBERS).map(Counter),
        st.dictionaries(st.tuples(NUMBERS, NUMBERS, NUMBERS), NUMBERS).map(Counter),
    ),
)


def text_of(sources):
    lcov = Lcov()
    lcov.sources.update(sources)
    return lcov.text()


def added(*texts):
    lcov = Lcov()
    for text in texts:
        lcov.add(text)
    return lcov


@given(SOURCES)
def test_what_is_written_reads_back(sources):
    assert added(text_of(sources)).text() == text_of(sources)


@given(SOURCES, SOURCES)
def test_counts_add_up_in_any_order(first, second):
    both = added(text_of(first), text_of(second))
    assert both.text() == added(text_of(second) + text_of(first)).text()
    for path, source in both.sources.items():
        parts = [each[path].lines for each in (first, second) if path in each]
        assert dict(source.lines) == {n: sum(p[n] for p in parts) for one in parts for n in one}


@given(st.lists(st.sampled_from(["SF:a", "DA:", "FN:1,", "FNDA:", "BRDA:", "1,", "-", "9", "\n"])))
def test_any_text_gives_sane_totals(pieces):
    totals = added("".join(pieces)).totals()
    assert all(each.covered <= each.total for each in (totals.lines, totals.functions))


def test_a_line_that_either_file_ran_is_covered():
    totals = added("SF:a\nDA:1,0\nDA:2,0\nBRDA:1,0,0,-\n", "SF:a\r\nDA:1,3,abc\r\n").totals()
    assert (totals.files, totals.lines.covered, totals.lines.total) == (1, 1, 2)
    assert (totals.branches.covered, totals.branches.total) == (0, 1)
