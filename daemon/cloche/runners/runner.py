"""What Cloche knows of one test runner, and what it learns from one start of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from cloche.store.trees import Tree
from cloche.v1 import dispatch_pb2 as pb

# A call with no other reason than this to run whole is split, where all of its files run.
THRESHOLDS = "its coverage thresholds are held against the whole suite"


class Sharing(Enum):
    """What the files of one group have in common when they run."""

    NOTHING = auto()
    # They run one after another in a sandbox, each in a realm of its own.
    SANDBOX = auto()
    # They are all loaded into one realm, where each can set up or upset the others.
    REALM = auto()


@dataclass(frozen=True)
class Call:
    """One start of a runner, as a script made it or as `cloche.toml` describes it."""

    # One of `Runner.programs`. It is "node" too for `node FILE`, where FILE loads `Runner.library`.
    program: str
    # Node's own options. Under `node --test` they are among `arguments`.
    node_arguments: tuple[str, ...]
    arguments: tuple[str, ...]
    # This is relative to the world's root.
    directory: str
    variables: Mapping[str, str]
    # The source, as the script's steps had left it.
    tree: Tree
    node_version: tuple[int, int]


@dataclass(frozen=True)
class Reading:
    """What a call means. Its arguments and files hold even if it is `whole`, for named files."""

    node_arguments: tuple[str, ...] = ()
    runner_arguments: tuple[str, ...] = ()
    # Paths in the world, in the runner's order. With None, the runner is asked in a sandbox.
    files: tuple[str, ...] | None = None
    # Why splitting it could change its verdict, to complete "It runs whole because".
    whole: str = ""
    # It runs only some of the tests in its files.
    filtered: bool = False
    # These two are as in `Group`.
    coverage_tool: tuple[str, ...] = ()
    has_thresholds: bool = False
    # These replace the call's variables of the same names.
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Runner:
    """A test runner. Its JavaScript is js/NAME.cjs."""

    kind: pb.Runner
    # In `--runner` and `cloche.toml`.
    name: str
    read: Callable[[Call], Reading]
    # The commands that start it, each with an option or a first word that it must have, or "".
    programs: Mapping[str, str] = field(default_factory=dict)
    # The npm package that must be installed, if any.
    package: str = ""
    # Other packages whose command starts that one.
    launchers: tuple[str, ...] = ()
    # This matches the names of its own packages, whose frames a failure does not show.
    internals: str = ""
    # What a test file loads in order to declare tests, where `node FILE` is enough to run them.
    library: str = ""
    sharing: Sharing = Sharing.NOTHING
    # It runs any file that it is given, and a call with no arguments stands for the usual names.
    # The others find their own files and configuration.
    is_direct: bool = False
    # It reads and compiles the project's modules by itself, where the others leave that to Node.
    loads_modules: bool = False
    # Its tests run in threads or processes of its own, where Cloche sees no function being used.
    has_workers: bool = False
    # What its tests cover can be measured. A browser's code is out of reach.
    gives_coverage: bool = True
    # Its JavaScript knows when tests are about to start, and parks a job by then.
    runs_ahead: bool = True
    # The fields of `RunOptions` that it carries out, each with the words for it on its own command
    # line, where "{}" is the value. js/options.cjs does the rest.
    spellings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
