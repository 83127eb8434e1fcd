"""Finds the function bodies in which two versions of a module's JavaScript differ. No I/O."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser, Query, QueryCursor

# Its start and its end count UTF-16 code units, as V8's do.
Span = tuple[int, int]

_ENCODING, _UNIT_BYTES = "utf-16-le", 2
_FUNCTIONS = (
    *("function_declaration", "function_expression", "arrow_function", "method_definition"),
    *("generator_function", "generator_function_declaration"),
)
# Node finds the names that a CommonJS module exports in all of its text, whether that runs or not.
_EXPORTS = "exports".encode(_ENCODING)


class _Body(NamedTuple):
    start: int
    end: int
    inner: list["_Body"]


class _Module(NamedTuple):
    text: bytes
    # Each statement of the top level stands here as a body. Comments between them do not count.
    statements: list[_Body]

    def outline(self, body: _Body) -> list[bytes]:
        """Its text around the bodies of its own functions."""
        cuts = [body.start, *(n for each in body.inner for n in (each.start, each.end)), body.end]
        return [self.text[start:end] for start, end in zip(cuts[::2], cuts[1::2], strict=True)]


@functools.cache
def _grammar() -> tuple[Language, Query]:
    language = Language(tree_sitter_javascript.language())
    return language, Query(language, " ".join(f"({kind} body: (_) @body)" for kind in _FUNCTIONS))


def _parse(code: str) -> _Module | None:
    language, query = _grammar()
    text = code.encode(_ENCODING)
    root = Parser(language).parse(text, encoding="utf16le").root_node
    if root.has_error:
        return None
    statements = [node for node in root.children if node.type != "comment"]
    bodies = QueryCursor(query).captures(root).get("body", [])
    return _Module(text, _nested([*statements, *bodies]))


def _nested(nodes: Sequence[Node]) -> list[_Body]:
    top = _Body(0, 2**63, [])
    around = [top]
    for node in sorted(nodes, key=lambda each: (each.start_byte, -each.end_byte)):
        while node.start_byte >= around[-1].end:
            around.pop()
        around[-1].inner.append(body := _Body(node.start_byte, node.end_byte, []))
        around.append(body)
    return top.inner


def changed_bodies(old_code: str, new_code: str) -> list[Span] | None:
    """The innermost bodies of the old code that hold every difference.

    None where something else differs, such as the top level or a signature, or is not understood.
    """
    old, new = _parse(old_code), _parse(new_code)
    if not old or not new or len(old.statements) != len(new.statements):
        return None
    pairs = list(zip(old.statements, new.statements, strict=True))
    if any(old.outline(before) != new.outline(after) for before, after in pairs):
        return None
    spans = []
    for before, after in _differing(old, new, pairs):
        texts = old.text[before.start : before.end], new.text[after.start : after.end]
        if any(_EXPORTS in text for text in texts):
            return None
        spans.append((before.start // _UNIT_BYTES, before.end // _UNIT_BYTES))
    return spans


def _differing(
    old: _Module, new: _Module, pairs: list[tuple[_Body, _Body]]
) -> Iterator[tuple[_Body, _Body]]:
    while pairs:
        before, after = pairs.pop()
        if old.outline(before) == new.outline(after):
            pairs += zip(before.inner, after.inner, strict=True)
        else:
            yield before, after
