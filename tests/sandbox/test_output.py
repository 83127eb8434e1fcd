from hypothesis import given
from hypothesis import strategies as st

from cloche_sandbox.output import HeadAndTail


@given(st.lists(st.binary(max_size=30)), st.integers(1, 40))
def test_the_head_and_the_tail_are_kept_however_the_stream_is_cut(chunks, limit):
    output = HeadAndTail(limit)
    for chunk in chunks:
        output.add(chunk)
    whole = b"".join(chunks)
    omitted, head = max(0, len(whole) - limit), limit - limit // 2
    assert output.omitted_bytes == omitted
    assert output.kept() == whole[:head] + whole[head + omitted :]
