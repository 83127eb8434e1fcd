"""The worlds that the groups of a dispatch run on."""

from collections.abc import Iterable, Sequence

from cloche.core.groups import Trees, trees_of
from cloche.store.store import Store
from cloche.store.views import View
from cloche.v1.dispatch_pb2 import FrozenDispatch, Group, TestFile


def view_of(store: Store, trees: Trees) -> View:
    return store.view(*map(store.tree, trees))


def verify_files(
    store: Store, dispatch: FrozenDispatch, groups: Iterable[tuple[Group, Sequence[TestFile]]]
) -> None:
    """Checks the stored bytes of these files, each in its own world. Blocks."""
    for group, files in groups:
        store.verify(view_of(store, trees_of(dispatch, group)), [file.path for file in files])
