"""Tells whether two versions of a test file differ only in their inline snapshots. No I/O.

It takes a real parser: to a pattern, a call inside a comment or a string looks like any other.
"""

import re
from collections.abc import Iterator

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


def only_snapshots_differ(path: str, before: bytes, after: bytes) -> bool:
    old = _around_snapshots(path, before)
    return old is not None and old == _around_snapshots(path, after)


def _around_snapshots(path: str, source: bytes) -> list[bytes] | None:
    """All of the file but its snapshots, in pieces. None when it cannot be parsed."""
    language = _language(path)
    root = Parser(language).parse(source).root_node
    if root.has_error:
        return None
    calls = QueryCursor(Query(language, _CALLS)).captures(root).get("arguments", [])
    edges = sorted(edge for call in calls for edge in _snapshot_in(call, source))
    edges = [0, *edges, len(source)]
    return [source[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def _snapshot_in(arguments: Node, source: bytes) -> Iterator[int]:
    """The start and the end of a last argument that is plain text, or of the place for one."""
    given = arguments.named_children
    start, end = arguments.start_byte + 1, arguments.end_byte - 1
    literal = given.pop() if given and _is_plain_text(given[-1]) else None
    start = given[-1].end_byte if given else start
    gaps = [(start, literal.start_byte), (literal.end_byte, end)] if literal else [(start, end)]
    if all(_SPACING.fullmatch(source, *gap) for gap in gaps):
        yield from (start, end)


def _is_plain_text(node: Node) -> bool:
    has_code = any(child.type == "template_substitution" for child in node.children)
    return node.type in ("string", "template_string") and not has_code


def _language(path: str) -> Language:
    if path.endswith(".tsx"):
        return Language(tree_sitter_typescript.language_tsx())
    if path.endswith((".ts", ".mts", ".cts")):
        return Language(tree_sitter_typescript.language_typescript())
    return Language(tree_sitter_javascript.language())
