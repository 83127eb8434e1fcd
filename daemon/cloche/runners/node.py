"""node:test, started by `node --test`, `tsx --test`, borp or `node FILE`."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace

from cloche.runners import borp
from cloche.runners.node_flags import TIMES_EACH_TEST, NodeFlags, read_flags, split_at_operands
from cloche.runners.node_options import node_options, option_name
from cloche.runners.runner import Call, Reading, Runner
from cloche.runners.searching import (
    Found,
    Search,
    default_files,
    main_module,
    mode_of,
    strips_types,
)
from cloche.store.trees import Mode
from cloche.v1.dispatch_pb2 import RUNNER_NODE

# Node's runner changed in these versions.
_TAKES_GLOBS = (21, 0)
_NAMES_WORKERS = (24, 15)
_TAKES_DIRECTORIES_AGAIN = (26, 10)

_NAMES = "**/{test,test/**/*,test-*,*[._-]test}"
_NAMES_IN_NODE_20 = ("test", "test-?*", "?*[._-]test")
_TSX_OPTIONS = ("--tsconfig", "--no-cache", "--clear-screen")


def _walk(call: Call, operands: Sequence[str]) -> Found:
    """Node 20 takes files and directories, and all scripts below a directory named test."""
    search = Search(call, walks=True)
    for operand in operands or ["."]:
        path = posixpath.normpath(posixpath.join(call.directory, operand))
        if mode_of(call.tree, path) is not Mode.DIRECTORY:
            search.add_file(operand)
            continue
        rests = [("**", name) for name in _NAMES_IN_NODE_20]
        below_test = (
            ("**", "*") if posixpath.basename(path) == "test" else ("**", "test", "**", "*")
        )
        scripts = [(*rest[:-1], f"{rest[-1]}.?([cm])js") for rest in (*rests, below_test)]
        search.add_below(operand, scripts)
    found = search.found
    # It sorts absolute paths.
    found.files = {
        posixpath.normpath(posixpath.join(call.directory, written)): path
        for written, path in found.files.items()
    }
    if found.missing:
        found.doubt = f"{found.missing[0]} does not exist"
    return found


def _glob(call: Call, flags: NodeFlags, operands: Sequence[str]) -> Found:
    typed = strips_types(call.node_version, (name for name, _ in flags.given))
    if call.program == "tsx" and not operands:
        typed = True
    usual = f"{_NAMES}.?([cm]){'[jt]' if typed else 'j'}s"

    def pattern(operand: str) -> str:
        mode = mode_of(call.tree, posixpath.join(call.directory, operand))
        is_searched = mode is Mode.DIRECTORY and call.node_version >= _TAKES_DIRECTORIES_AGAIN
        return f"{operand.rstrip('/')}/{usual}" if is_searched else operand

    search = Search(call)
    patterns = [pattern(operand) for operand in operands] or [usual]
    search.add_globs(patterns)
    found = search.found
    # Node lets a missing file pass, as long as it has something else to look for.
    if not found.files and not any("*" in each for each in patterns):
        found.doubt = found.doubt or f"{operands[0]} does not exist"
    return found


def _shard(flags: NodeFlags, files: list[str]) -> list[str]:
    for shard in flags.values("--test-shard")[-1:]:
        numbers = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", shard)
        if numbers and 0 < int(numbers[1]) <= int(numbers[2]):
            return files[int(numbers[1]) - 1 :: int(numbers[2])]
        flags.run_whole(f"{shard} is no shard")
    return files


def _reading(flags: NodeFlags, files: Sequence[str], *, has_parent: bool) -> Reading:
    """With `has_parent`, each file would have been started by Node's runner."""
    version, own = flags.call.node_version, []
    if flags.values("--test-force-exit"):
        own.append("--force-exit")
    for name in ("--test-timeout", "--test-concurrency"):
        if not all(re.fullmatch(r"[0-9]{1,9}", value) for value in flags.values(name)):
            flags.run_whole(f"its {name} is no number")
    limits = [each for each in flags.values("--test-timeout")[-1:] if each.strip("0")]
    if has_parent and version < TIMES_EACH_TEST:
        own += [f"--file-timeout={limit}" for limit in limits]
    if has_parent and version >= _NAMES_WORKERS:
        flags.variables["NODE_TEST_WORKER_ID"] = "1"
    return Reading(
        node_arguments=tuple(flags.arguments),
        runner_arguments=tuple(own),
        files=tuple(dict.fromkeys(files)),
        whole=flags.whole,
        filtered=flags.filtered or bool(has_parent and flags.values("--test-shard")),
        coverage_tool=flags.coverage_tool,
        has_thresholds=flags.has_thresholds,
        variables=flags.variables,
    )


def _in_order(found: Found) -> list[str]:
    # JavaScript sorts by UTF-16 code units.
    order = sorted(found.files, key=lambda path: path.encode("utf-16-be", "surrogatepass"))
    return [found.files[written] for written in order]


def _read_borp(call: Call) -> Reading:
    options = borp.read_options(call)
    flags = read_flags(call, (*call.node_arguments, *options.node_arguments))
    borp.check(options, flags)
    found = borp.find_files(call, options)
    flags.run_whole(found.doubt)
    reading = _reading(flags, _in_order(found), has_parent=True)
    return replace(reading, runner_arguments=(*reading.runner_arguments, "--forgive-nothing"))


def _read_tsx_flags(call: Call, words: Sequence[str]) -> NodeFlags:
    """tsx starts Node with its own loader, and with the options that are not its own."""
    rest: list[str] = []
    own = {}
    for option in node_options(words):
        if option_name(option[0]) in _TSX_OPTIONS:
            own[option_name(option[0])] = option[-1].removeprefix("--tsconfig=")
        else:
            rest += option
    flags = read_flags(call, ["--import", "tsx", "--enable-source-maps", *rest])
    if "--tsconfig" in own:
        flags.variables["TSX_TSCONFIG_PATH"] = own["--tsconfig"]
    return flags


def _read(call: Call) -> Reading:
    if call.program == "borp":
        return _read_borp(call)
    options, operands = split_at_operands(call.arguments)
    if call.program == "tsx":
        flags = _read_tsx_flags(call, options)
    else:
        flags = read_flags(call, (*call.node_arguments, *options))
    if not call.arguments:
        files, filtered = default_files(call)
        reading = _reading(flags, files, has_parent=True)
        return replace(reading, filtered=filtered or reading.filtered)
    if "--test" not in options:
        found = main_module(call, operands[0] if operands else "")
        flags.run_whole("it gives arguments to its file" if operands[1:] else found.doubt)
        return _reading(flags, _in_order(found), has_parent=False)
    walks = call.node_version < _TAKES_GLOBS
    found = _walk(call, operands) if walks else _glob(call, flags, operands)
    flags.run_whole(found.doubt)
    return _reading(flags, _shard(flags, _in_order(found)), has_parent=True)


NODE = Runner(
    RUNNER_NODE,
    "node",
    _read,
    programs={"node": "--test", "tsx": "--test", "borp": ""},
    library="node:test",
    is_direct=True,
    spellings={
        "name": ("--test-name-pattern={}",),
        "force_exit": ("--test-force-exit",),
        "runner_arguments": (),
        "inspect_port": (),
    },
)
