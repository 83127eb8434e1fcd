"""What each of Node's options means for a run that is split into files."""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cloche.runners.node_options import is_reserved, node_options, option_name, split_node_options
from cloche.runners.runner import Call
from cloche.runners.searching import mode_of, read_file
from cloche.store.trees import Mode

NEWEST_NODE = 26
# Before this version, `--test-timeout` is for each file, and only the parent enforces it.
TIMES_EACH_TEST = (24, 0)
BUILT_IN_REPORTERS = frozenset({"spec", "tap", "dot", "junit", "lcov"})

# These act on each process alone, so each file gets them as they are.
_PASSED_ON = re.compile(
    r"-[rC]|--(require|import|(experimental-)?loader|conditions|env-file(-if-exists)?|title"
    r"|disable-warning|unhandled-rejections|dns-result-order|redirect-warnings|icu-data-dir"
    r"|max-http-header-size|localstorage-file|disable-proto|disallow-code-generation-from-strings"
    r"|(no-)?(warnings|deprecation|addons|enable-source-maps|global-search-paths|strip-types"
    r"|require-module|network-family-autoselection|webstorage|async-context-frame)"
    r"|(pending|throw)-deprecation|trace-(warnings|deprecation|uncaught|exit|sync-io)"
    r"|preserve-symlinks|frozen-intrinsics|zero-fill-buffers|openssl-legacy-provider"
    r"|use-(bundled|openssl|system)-ca|tls-(min|max)-v1\.\d|insecure-http-parser"
    r"|(no-)?experimental-(strip-types|transform-types|vm-modules|test-module-mocks|test-snapshots"
    r"|import-meta-resolve|require-module|detect-module|default-type|specifier-resolution|modules"
    r"|json-modules|wasm-modules|addon-modules|fetch|websocket|eventsource|sqlite|webstorage"
    r"|global-(webcrypto|customevent|navigator)|async-context-frame|shadow-realm|top-level-await)"
    r"|expose-(gc|internals)|max-(old|semi)-space-size|stack-(size|trace-limit)|harmony(-.+)?"
    r"|allow-natives-syntax|jitless|test-randomize|test-random-seed)"
)
# These are passed on too, and leave some tests out.
_FILTERS = re.compile(r"--test-(only|(name|skip)-pattern)|--experimental-test-tag-filter")
_THRESHOLDS = tuple(f"--test-coverage-{kind}" for kind in ("lines", "branches", "functions"))
# These belong to the process that starts the files. Each has the first Node that takes it.
_OF_THE_PARENT = {
    "--test": (20, 0),
    "--test-concurrency": (20, 10),
    "--test-force-exit": (20, 14),
    "--test-reporter": (20, 0),
    "--test-reporter-destination": (20, 0),
    "--test-timeout": (20, 11),
    "--test-shard": (20, 5),
    "--test-update-snapshots": (22, 3),
    "--test-isolation": (23, 6),
    "--experimental-test-isolation": (22, 8),
    "--experimental-test-coverage": (20, 0),
    "--test-coverage-include": (22, 5),
    "--test-coverage-exclude": (22, 5),
    **dict.fromkeys(_THRESHOLDS, (22, 8)),
    "--watch": (20, 0),
    "--watch-preserve-output": (20, 0),
}
_REPORTING = ("--test-reporter", "--test-reporter-destination")
_CONFIGURATION = re.compile(r"--(experimental-)?(default-)?config-file")
_UNSPLITTABLE = {
    r"--test-global-setup": "its files share a global set-up",
    r"--test-rerun-failures": "it chooses tests by an earlier run",
}


@dataclass
class NodeFlags:
    """The options of one Node process, from its command line and from NODE_OPTIONS."""

    call: Call
    # Each file is started with these, and with these variables in place of the call's.
    arguments: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    # This has each option's name and value, in the order in which Node reads them.
    given: list[tuple[str, str]] = field(default_factory=list)
    whole: str = ""

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.given if name in names]

    @property
    def filtered(self) -> bool:
        return any(_FILTERS.fullmatch(name) for name, _ in self.given)

    @property
    def coverage_tool(self) -> tuple[str, ...]:
        """Node, with the options that decide its report, if it is asked for one."""
        if not self.values("--experimental-test-coverage"):
            return ()
        own = (f"{name}={value}" for name, value in self.given if "-test-coverage-" in name)
        return ("node", *own, *["--enable-source-maps"] * len(self.values("--enable-source-maps")))

    @property
    def has_thresholds(self) -> bool:
        return bool(self.coverage_tool and self.values(*_THRESHOLDS))

    def run_whole(self, reason: str) -> None:
        self.whole = self.whole or reason

    def _configured(self, path: str) -> Iterator[tuple[str, ...]]:
        """The options of a configuration file, which a file that is named still needs."""
        try:
            sections = json.loads(read_file(self.call, path) or b"{}")
        except (ValueError, RecursionError):
            return
        for section in sections.values() if isinstance(sections, dict) else ():
            for name, values in section.items() if isinstance(section, dict) else ():
                for value in values if isinstance(values, list) else [values]:
                    if isinstance(value, bool):
                        yield (f"--{name}" if value else f"--no-{name}",)
                    else:
                        yield (f"--{name}={value}",)

    def take(self, option: tuple[str, ...], *, on_command_line: bool) -> list[str]:
        """Notes an option, and returns what each file gets of it."""
        name = option_name(option[0])
        value = option[1] if len(option) > 1 else option[0].partition("=")[2]
        self.given.append((name, value))
        if name.startswith("--env-file") and b"NODE_OPTIONS" in (
            read_file(self.call, value) or b""
        ):
            self.run_whole(f"{value} sets NODE_OPTIONS")
        if _PASSED_ON.fullmatch(name) or _FILTERS.fullmatch(name):
            return list(option)
        if _CONFIGURATION.fullmatch(name):
            self.run_whole("it has a Node configuration file")
            options = self._configured(value or "node.config.json")
            known = [each for each in options if not _CONFIGURATION.match(each[0])]
            return [word for each in known for word in self.take(each, on_command_line=True)]
        if name in _OF_THE_PARENT:
            if self.call.node_version < _OF_THE_PARENT[name]:
                self.run_whole(f"this Node has no {name}")
            elif not on_command_line and name not in _REPORTING:
                self.run_whole(f"NODE_OPTIONS has {name}")
            times_tests = name == "--test-timeout" and self.call.node_version >= TIMES_EACH_TEST
            return list(option) if times_tests else []
        reasons = (why for pattern, why in _UNSPLITTABLE.items() if re.fullmatch(pattern, name))
        self.run_whole(next(reasons, f"Cloche does not know the option {name}"))
        return [] if is_reserved(name) else list(option)

    def check_reporters(self) -> None:
        reporters, destinations = (self.values(name) for name in _REPORTING)
        if custom := set(reporters) - BUILT_IN_REPORTERS:
            self.run_whole(f"its reporter {min(custom)} could fail the run")
        if len(reporters) != len(destinations) and (destinations or len(reporters) > 1):
            self.run_whole("its reporters and their destinations differ in number")
        for destination in destinations:
            self.check_destination(destination)

    def check_destination(self, path: str) -> None:
        path = posixpath.join(self.call.directory, path)
        tree = self.call.tree
        if mode_of(tree, posixpath.dirname(path)) is not Mode.DIRECTORY or (
            mode_of(tree, path) is Mode.DIRECTORY
        ):
            self.run_whole(f"its reporter may not be able to write {path}")


def _quoted(word: str) -> str:
    return '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", word)) if re.search(r'[ "]', word) else word


def read_flags(call: Call, words: Sequence[str]) -> NodeFlags:
    """`words` are the options on Node's command line."""
    flags = NodeFlags(call)
    if call.node_version[0] > NEWEST_NODE:
        flags.run_whole(f"Cloche does not know Node {call.node_version[0]}")
    try:
        inherited = split_node_options(call.variables.get("NODE_OPTIONS", ""))
    except ValueError:
        inherited = []
        flags.run_whole("its NODE_OPTIONS has an open quotation")
    kept = [w for each in node_options(inherited) for w in flags.take(each, on_command_line=False)]
    if kept != inherited:
        flags.variables["NODE_OPTIONS"] = " ".join(map(_quoted, kept))
    for option in node_options(words):
        flags.arguments += flags.take(option, on_command_line=True)
    flags.check_reporters()
    if set(flags.values("--test-isolation", "--experimental-test-isolation")) - {"process"}:
        flags.run_whole("its files share one process")
    return flags


def split_at_operands(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Node's options end at the first word that is none, or at `--`."""
    options: list[str] = []
    for option in node_options(words):
        if option[0] == "--":
            return options, list(words[len(options) + 1 :])
        if not option[0].startswith("-"):
            break
        options += option
    return options, list(words[len(options) :])
