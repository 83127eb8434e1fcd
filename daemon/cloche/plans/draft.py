"""A plan while it is put together: files with their ways, whole commands, and what is left out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from cloche.core.errors import Reason, Refusal
from cloche.core.limits import LIMITS
from cloche.core.text import clean
from cloche.plans import names
from cloche.plans.projects import Project
from cloche.plans.scripts import REPORTS, ScriptPlan
from cloche.plans.ways import Way, Ways
from cloche.runners.known import BY_EXIT_CODE
from cloche.runners.runner import Sharing
from cloche.store.trees import join
from cloche.v1 import dispatch_pb2 as pb
from cloche_sandbox.job import Outcome


def check_count(count: int) -> None:
    if count > LIMITS.test_files:
        raise Refusal(
            Reason.TOO_MANY_FILES,
            f"A run takes at most {LIMITS.test_files:,} test files, and this one has {count:,}. "
            "Split it into several.",
        )


@dataclass(frozen=True)
class _Command:
    way: Way
    words: tuple[str, ...]
    project: Project
    name: str
    why: str
    ran: Outcome | None


@dataclass(frozen=True)
class Planned:
    """A plan, and the outcomes of its commands that planning has already run, by name."""

    plan: pb.Plan
    ran: dict[str, Outcome]


@dataclass
class Draft:
    """What has been chosen so far."""

    files: dict[Way, dict[str, None]] = field(default_factory=dict)
    commands: list[_Command] = field(default_factory=list)
    steps: list[pb.Step] = field(default_factory=list)
    not_run: dict[str, None] = field(default_factory=dict)
    # False once something other than a check was left out.
    is_complete: bool = True

    def __bool__(self) -> bool:
        failed = any(step.exit_code or step.limit for step in self.steps)
        return bool(self.files or self.commands or failed)

    @property
    def count(self) -> int:
        return sum(map(len, self.files.values()))

    @property
    def paths(self) -> set[str]:
        return {path for paths in self.files.values() for path in paths}

    def add_files(self, way: Way, paths: Iterable[str]) -> None:
        if found := dict.fromkeys(paths):
            self.files.setdefault(way, {}).update(found)

    def add_command(
        self, way: Way, words: Sequence[str], project: Project, name: str, why: str
    ) -> None:
        self.commands.append(_Command(way, tuple(words), project, name, why, None))

    def add_script(self, project: Project, plan: ScriptPlan) -> None:
        """Takes all of a script's plan but its calls."""
        script = plan.script
        self.steps += [step for step in plan.steps if step not in self.steps]
        self.not_run |= dict.fromkeys(plan.checks)
        self.leave_out(plan.skipped)
        if plan.whole:
            way = Way(BY_EXIT_CODE.kind, script.directory, script.trees, variables=script.variables)
            command = _Command(way, script.command, project, script.name, plan.whole, plan.ran)
            self.commands.append(command)

    def leave_out(self, commands: Iterable[str]) -> None:
        for command in commands:
            self.not_run[command] = None
            self.is_complete = False

    def merge(self, other: "Draft") -> None:
        for way, paths in other.files.items():
            self.add_files(way, paths)
        self.commands += [each for each in other.commands if each not in self.commands]
        self.steps += [step for step in other.steps if step not in self.steps]
        self.not_run |= other.not_run
        self.is_complete &= other.is_complete
        check_count(self.count)

    def finish(self, ways: Ways, *, from_root: bool) -> Planned:
        is_whole = from_root and self.is_complete and not any(way.filtered for way in self.files)
        is_whole &= not any(command.way.filtered for command in self.commands)
        not_run = list(self.not_run)[: LIMITS.listed_steps]
        plan = pb.Plan(whole_suite=is_whole and bool(self), steps=self.steps, not_run=not_run)
        taken: set[str] = set()
        for way, paths in sorted(self.files.items(), key=lambda item: min(item[1])):
            group, tree = ways.group(way), ways.source(way.trees)
            # Files that share a realm keep the runner's own order, which can change the verdict.
            for path in paths if way.runner.sharing is Sharing.REALM else sorted(paths):
                if clean(path) != path:
                    message = f"The name {names.quoted(path)} is not UTF-8, so Node cannot load it."
                    raise Refusal(Reason.PROJECT_INVALID, f"{message} Rename the file.")
                entry, name = tree.entry(path), _unique(path, taken)
                assert entry
                group.files.add(path=path, digest=entry.digest, label=name if name != path else "")
            plan.groups.append(group)
        ran = {}
        for command in self.commands:
            group, name = ways.group(command.way), _unique(command.name, taken)
            group.ClearField("node_arguments")
            group.ClearField("runner_arguments")
            group.command.extend(command.words)
            group.why_whole = clean(command.why)
            project = command.project
            if command.why == REPORTS and (settings := project.settings):
                group.report = settings.report
                group.report_files.extend(join(project.directory, f) for f in settings.report_files)
            group.files.add(path=project.manifest, digest=project.manifest_digest, label=name)
            plan.groups.append(group)
            if command.ran:
                ran[name] = command.ran
        return Planned(plan, ran)


def _unique(wanted: str, taken: set[str]) -> str:
    name, number = wanted, 1
    while name in taken:
        name = f"{wanted} #{(number := number + 1)}"
    taken.add(name)
    return name
