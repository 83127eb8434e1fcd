from hypothesis import given
from hypothesis import strategies as st

from cloche.execution.executor import Past, Work
from cloche.execution.order import Order, likely_to_wait
from cloche.store.cache import Cache
from cloche.store.store import Store
from cloche.v1 import dispatch_pb2 as pb


def busy(milliseconds, failed=False):
    return Past("", milliseconds, failed, milliseconds)


def waiting(milliseconds):
    return Past("", milliseconds, False, 0)


def order_of(pasts, lanes, **fields):
    group = pb.Group(runner="RUNNER_NODE", files=[{"path": path} for path in pasts])
    known = {path: past for path, past in pasts.items() if past}
    work = Work("", pb.FrozenDispatch(), [(group, group.files)], lanes, known, **fields)
    return Order(work, lanes)


def one_by_one(order):
    while order:
        with order.take() as (_, files):
            yield files[0].path


def test_failures_come_first_then_new_files_then_the_longest():
    pasts = {"short": busy(1), "long": busy(9), "new": None, "red": busy(1, failed=True)}
    assert list(one_by_one(order_of(pasts, 2))) == ["red", "new", "long", "short"]


def test_of_new_files_those_that_may_wait_come_first(tmp_path):
    blobs = Store(tmp_path / "store", Cache(tmp_path / "cache.sqlite"), None).blobs
    texts = {"a": b"sum(1, 2)", "b": b"", "server": b"app.listen(0)", "known": b"setTimeout(f)"}
    group = pb.Group(runner="RUNNER_NODE")
    for path, text in texts.items():
        group.files.add(path=path, digest=blobs.put(text))
    work = Work("", pb.FrozenDispatch(), [(group, group.files)], 2, {"known": busy(1)})
    order = Order(work, 2, slow=likely_to_wait(work, 2, blobs))
    assert list(one_by_one(order)) == ["server", "a", "b", "known"]


def test_a_file_that_a_smaller_run_has_joined_starts_next():
    pasts, hurried = {"short": busy(1), "long": busy(9), "new": None, "newer": None}, set()
    files = one_by_one(order_of(pasts, 2, hurried=hurried))
    assert next(files) == "new"
    hurried.add("short")
    assert list(files) == ["short", "newer", "long"]


def test_files_that_wait_get_their_share_of_the_lanes():
    for busy_ms, beside in ((100, "busy"), (5, "nap")):
        order = order_of({"sleep": waiting(50), "nap": waiting(40), "busy": busy(busy_ms)}, 2)
        with order.take() as (_, first), order.take() as (_, second):
            assert (first[0].path, second[0].path) == ("sleep", beside)


@given(
    st.lists(st.none() | st.builds(busy, st.integers(0, 9)) | st.builds(waiting, st.integers(0, 9)))
)
def test_each_file_is_taken_once(pasts):
    named = {str(number): past for number, past in enumerate(pasts)}
    assert sorted(one_by_one(order_of(named, 2))) == sorted(named)
