"""Takes the inline snapshots, and nothing else, from a test file that a runner rewrote. No I/O.

It takes a real parser: to a pattern, a call inside a comment or a string looks like any other.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import tree_sitter_javascript
import tree_sitter_typescript
from tree_sitter import Language, Node, Parser, Query, QueryCursor

_CALLS = """
(call_expression
  function: (member_expression property: (property_identifier) @matcher)
  arguments: (arguments) @arguments
  (#match? @matcher "InlineSnapshot$"))
"""
# Between the arguments of a call there may be only these.
_SPACING = re.compile(rb"[\s,]*")
# jest prints a whole assertion anew, and may add or drop these.
_LAYOUT = frozenset({",", ";", "(", ")", "'", '"', "comment"})


class _Place(NamedTuple):
    """The end of a call's arguments, which holds its snapshot or could."""

    start: int
    end: int
    literal: bytes


class _Parsed(NamedTuple):
    root: Node
    source: bytes
    places: list[_Place]

    def around(self) -> list[bytes]:
        edges = [0, *(edge for place in self.places for edge in place[:2]), len(self.source)]
        return [self.source[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]

    def words(self) -> Iterator[bytes]:
        """Its tokens, apart from its snapshots and its layout."""
        places, rest = self.places[::-1], [self.root]
        while rest:
            node = rest.pop()
            while places and places[-1].end <= node.start_byte:
                places.pop()
            if node.type in _LAYOUT or (places and places[-1].start <= node.start_byte):
                continue
            rest += node.children[::-1]
            if not node.child_count:
                yield from self.source[node.start_byte : node.end_byte].split()


def with_snapshots(path: str, before: bytes, after: bytes) -> bytes | None:
    """`before` with the snapshots of `after`. None if its code changed, or cannot be parsed."""
    old, new = _parse(path, before), _parse(path, after)
    if not old or not new or len(old.places) != len(new.places):
        return None
    if list(old.words()) != list(new.words()):
        return None
    newline = b"\r\n" if b"\r\n" in before else b"\n"
    first, *rest = old.around()
    pieces = [first]
    for was, now, following in zip(old.places, new.places, rest, strict=True):
        if was.literal.splitlines() == now.literal.splitlines():
            pieces += before[was.start : was.end], following
        else:
            pieces += re.sub(rb"\r?\n", newline, after[now.start : now.end]), following
    # The comparison above is lenient. This one is exact, and is the guard.
    merged = _parse(path, b"".join(pieces))
    return merged.source if merged and merged.around() == old.around() else None


def _parse(path: str, source: bytes) -> _Parsed | None:
    language = _language(path)
    root = Parser(language).parse(source).root_node
    if root.has_error:
        return None
    calls = QueryCursor(Query(language, _CALLS)).captures(root).get("arguments", [])
    return _Parsed(root, source, sorted(filter(None, (_place_in(call, source) for call in calls))))


def _place_in(arguments: Node, source: bytes) -> _Place | None:
    given = list(arguments.named_children)
    literal = given.pop() if given and _is_plain_text(given[-1]) else None
    start, end = given[-1].end_byte if given else arguments.start_byte + 1, arguments.end_byte - 1
    first, last = (literal.start_byte, literal.end_byte) if literal else (end, end)
    if _SPACING.fullmatch(source, start, first) and _SPACING.fullmatch(source, last, end):
        return _Place(start, end, source[first:last])
    return None


def _is_plain_text(node: Node) -> bool:
    has_code = any(child.type == "template_substitution" for child in node.children)
    return node.type in ("string", "template_string") and not has_code


def _language(path: str) -> Language:
    if path.endswith(".tsx"):
        return Language(tree_sitter_typescript.language_tsx())
    if path.endswith((".ts", ".mts", ".cts")):
        return Language(tree_sitter_typescript.language_typescript())
    return Language(tree_sitter_javascript.language())
