"""borp, a command that finds files and gives them to node:test's `run`."""

from dataclasses import dataclass, field

import yaml

from cloche.runners.node_flags import BUILT_IN_REPORTERS, NodeFlags
from cloche.runners.runner import Call
from cloche.runners.searching import Found, Search, read_file
from cloche.store.trees import join

_SHORT = {"o": "only", "w": "watch", "C": "coverage", "T": "no-typescript"}
_SHORT_WITH_VALUE = {"p": "pattern", "c": "concurrency", "t": "timeout", "i": "ignore"}
_SHORT_WITH_VALUE |= {"X": "coverage-exclude", "r": "reporter", "P": "post-compile"}
_FLAGS = (*_SHORT.values(), "no-timeout", "expose-gc", "check-coverage", "coverage-html")
_VALUED = (*_SHORT_WITH_VALUE.values(), "lines", "branches", "functions", "statements")
_TIMEOUT_MS = "30000"
_USUAL = "**/*.test.?([cm])[jt]s"


@dataclass
class Options:
    """borp's options, from its command line and from its configuration file."""

    # The keys are long names, without dashes.
    given: dict[str, list[str]] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    # It tells what could not be read, to complete "It runs whole because".
    problem: str = ""

    def add(self, name: str, value: str = "") -> None:
        self.given.setdefault(name, []).append(value)

    @property
    def node_arguments(self) -> list[str]:
        """The options of Node's that these stand for."""
        flags = {"expose-gc": "--expose-gc", "only": "--test-only"}
        words = [flag for name, flag in flags.items() if name in self.given]
        if "no-timeout" not in self.given:
            words.append(f"--test-timeout={self.given.get('timeout', [_TIMEOUT_MS])[-1]}")
        return words


def _configure(call: Call, options: Options) -> None:
    chosen = call.variables.get("BORP_CONF_FILE")
    texts = (
        read_file(call, name) for name in ([chosen] if chosen else [".borp.yaml", ".borp.yml"])
    )
    text = next((each for each in texts if each is not None), None)
    if text is None and not chosen:
        return
    try:
        settings = yaml.safe_load(text or "")
    except (yaml.YAMLError, ValueError, RecursionError):
        settings = None
    lists = (
        [settings.get(key) or [] for key in ("files", "reporters")]
        if isinstance(settings, dict)
        else [0]
    )
    if not all(isinstance(each, list) and all(isinstance(w, str) for w in each) for each in lists):
        options.problem = "Cloche cannot read its configuration file"
        return
    options.files += settings.get("files") or []
    for reporter in settings.get("reporters") or []:
        options.add("reporter", reporter)
    if isinstance(coverage := settings.get("coverage"), dict) and coverage.get("check-coverage"):
        options.add("check-coverage")


def read_options(call: Call) -> Options:
    options, words = Options(), list(call.arguments)
    while words:
        word = words.pop(0)
        if word == "--":
            options.files += words
            break
        if not word.startswith("-"):
            options.files.append(word)
            continue
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
        else:
            name, equals = (_SHORT | _SHORT_WITH_VALUE).get(word[1:2], word), word[2:]
            value = equals
        if name in _VALUED and (equals or (words and not words[0].startswith("-"))):
            options.add(name, value if equals else words.pop(0))
        elif name in _FLAGS and not equals:
            options.add(name)
        else:
            options.problem = f"Cloche does not know the option {word}"
    _configure(call, options)
    return options


def _has_tsconfig(call: Call) -> bool:
    names = call.directory.split("/")
    above = ("/".join(names[:count]) for count in range(len(names) + 1))
    return any(call.tree.entry(join(directory, "tsconfig.json")) for directory in above)


def check(options: Options, flags: NodeFlags) -> None:
    """Notes in `flags` what keeps the call from being split."""
    given = options.given
    flags.run_whole(options.problem)
    if "check-coverage" in given:
        flags.run_whole("it has a coverage threshold")
    if "no-typescript" not in given and _has_tsconfig(flags.call):
        flags.run_whole("borp may compile TypeScript")
    if not all(value.isdecimal() and int(value[:9]) for value in given.get("concurrency", ())):
        flags.run_whole("its concurrency is no number")
    for reporter in given.get("reporter", ()):
        name, _, destination = reporter.partition(":")
        if name not in (*BUILT_IN_REPORTERS, "gh"):
            flags.run_whole(f"its reporter {name} could fail the run")
        if destination:
            flags.check_destination(destination)


def find_files(call: Call, options: Options) -> Found:
    written = [word.strip("'\"") for word in options.files if "*" in word]
    ignored = [word[1:] for word in written if word.startswith("!")]
    patterns = [word for word in written if not word.startswith("!")]
    search, ignoring = Search(call), Search(call, walks=True)
    search.add_globs(patterns if options.files else options.given.get("pattern", [_USUAL])[-1:])
    ignoring.add_globs([*options.given.get("ignore", ()), *ignored])
    found = search.found
    found.missing.clear()
    found.files = {
        name: path for name, path in found.files.items() if name not in ignoring.found.files
    }
    is_usual = not options.files and "pattern" not in options.given
    if is_usual and any(path.endswith("ts") for path in found.files):
        found.doubt = "only some versions of borp look for TypeScript files"
    for word in options.files:
        if "*" not in word:
            search.add_file(word)
    if found.missing:
        found.doubt = f"{found.missing[0]} does not exist"
    return found
