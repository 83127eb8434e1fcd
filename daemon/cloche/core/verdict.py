"""The verdict of a run, from those of its files."""

from collections.abc import Collection

from cloche.v1 import result_pb2 as pb
from cloche.v1.dispatch_pb2 import EFFECT_CLASS_REPLAY_SAFE, FrozenDispatch, RunOptions

_GRAVEST_FIRST = (
    pb.VERDICT_CANCELLED,
    pb.VERDICT_ERROR,
    pb.VERDICT_FAILED,
    pb.VERDICT_RESOURCE_EXHAUSTED,
    pb.VERDICT_TIMED_OUT,
)

# A file that ends cleanly with no passing test does not keep its run from passing.
CLEAN = frozenset({pb.VERDICT_PASSED, pb.VERDICT_NO_TESTS})
# This is why each file of an `unobserved` dispatch runs.
UNOBSERVED = "nothing is reused on this host, whose sandbox cannot see what tests read"


def proves_a_pass(options: RunOptions) -> bool:
    """A snapshot that is being written cannot differ, and a debugger can change anything."""
    return not (options.update_snapshots or options.inspect_port)


def is_observed_and_safe(dispatch: FrozenDispatch) -> bool:
    """Whether its work can be done ahead, checked afterwards, and done again."""
    return dispatch.effect_class == EFFECT_CLASS_REPLAY_SAFE and not dispatch.unobserved


def has_bailed(dispatch: FrozenDispatch, counts: pb.Counts) -> bool:
    """Whether `--bail` may have left tests out. A runner that runs whole does not say."""
    is_open = dispatch.options.bail and any(group.command for group in dispatch.groups)
    return bool(counts.files_bailed or (is_open and counts.failed))


def verdict_of(verdicts: Collection[pb.Verdict]) -> pb.Verdict:
    for verdict in (*_GRAVEST_FIRST, pb.VERDICT_PASSED):
        if verdict in verdicts:
            return verdict
    return pb.VERDICT_NO_TESTS
