"""tape, started by its own command or by `node FILE`."""

from collections.abc import Sequence

from cloche.runners.node_flags import NodeFlags, read_flags
from cloche.runners.runner import Call, Reading, Runner, Sharing
from cloche.runners.searching import Search, default_files, has_wildcard, main_module
from cloche.v1.dispatch_pb2 import RUNNER_TAPE

_PRELOADS = {"-r": "--require", "--require": "--require", "--import": "--import"}
_IGNORING = ("-i", "--ignore", "--ignore-pattern")
# Its glob library sorts as English does, where these come first and in this order.
_PUNCTUATION = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"


def _english(path: str) -> tuple[list[int], str]:
    places = [(_PUNCTUATION.find(each), each) for each in path.lower()]
    return [
        at - len(_PUNCTUATION) if at >= 0 else ord(each) for at, each in places
    ], path.swapcase()


def _files(flags: NodeFlags, operand: str) -> list[str]:
    if has_wildcard(operand) or "{" in operand:
        search = Search(flags.call)
        search.add_globs([operand])
        found = search.found
    else:
        found = main_module(flags.call, operand)
    flags.run_whole(found.doubt)
    return [found.files[written] for written in sorted(found.files, key=_english)]


def _read_command(flags: NodeFlags) -> tuple[list[str], list[str]]:
    """The arguments of js/tape.cjs, and the files."""
    own, files = ["--command"], []
    words = iter(flags.call.arguments)
    for word in words:
        name, equals, value = word.partition("=")
        if name in (*_PRELOADS, *_IGNORING) and not equals:
            value = next(words, "")
        if name in _PRELOADS and not value.startswith("-"):
            own.append(f"{_PRELOADS[name]}={value}")
        elif name in _IGNORING:
            flags.run_whole("tape decides which files it ignores")
        elif word in ("--only", "--no-only"):
            flags.variables["NODE_TAPE_NO_ONLY_TEST"] = "true" if "no" in word else "false"
        elif word.startswith("-") and word != "--strict":
            flags.run_whole(f"Cloche does not know the option {word}")
        elif word != "--strict":
            files += _files(flags, word)
    if not files and "--strict" in flags.call.arguments:
        flags.run_whole("it must find a file, and finds none")
    return own, files


def _read(call: Call) -> Reading:
    flags = read_flags(call, call.node_arguments)
    own: list[str] = []
    files: Sequence[str]
    filtered = False
    if not call.arguments:
        files, filtered = default_files(call)
    elif call.program == "tape":
        own, files = _read_command(flags)
    else:
        found = main_module(call, call.arguments[0])
        flags.run_whole("it gives arguments to its file" if call.arguments[1:] else found.doubt)
        files = list(found.files.values())
    return Reading(
        node_arguments=tuple(flags.arguments),
        runner_arguments=tuple(own),
        files=tuple(dict.fromkeys(files)),
        whole=flags.whole,
        filtered=filtered,
        variables=flags.variables,
    )


TAPE = Runner(
    RUNNER_TAPE,
    "tape",
    _read,
    programs={"tape": ""},
    package="tape",
    internals="tape",
    library="tape",
    sharing=Sharing.REALM,
    is_direct=True,
    spellings={"runner_arguments": ()},
)
