"""Folds the runs of files into one bounded result, whatever the order in which they end."""

from bisect import insort
from collections.abc import Iterable
from typing import NamedTuple

from cloche.core.groups import IMPORTED
from cloche.core.limits import LIMITS
from cloche.core.result_json import json_size
from cloche.core.text import shorten
from cloche.core.verdict import CLEAN
from cloche.v1 import result_pb2 as pb

# Each text of a failure gets this many characters, from the least detail to the most.
DETAIL_CHARACTERS = (160, 512, 1_536, 4_096, 12_288)

SHOWN_OUTPUT_BYTES = 4_096

_UINT32_MAX = 2**32 - 1
_TEXTS = ("test", "message", "expected", "actual", "hint", "stack", "source", "output")
_CONTEXT = frozenset({"stack", "source", "output"})


class _Kept(NamedTuple):
    # Sorted thus, every file's first failure comes before any file's second.
    place: int
    path: str
    arrival: int
    failure: pb.Failure
    # Each text had this length before it was cut.
    lengths: dict[str, int]


class _Form(NamedTuple):
    failure: pb.Failure
    size_bytes: int
    shortened: bool


def file_order(summary: pb.FileSummary) -> tuple[bool, bool, str]:
    return summary.verdict in CLEAN, summary.verdict == pb.VERDICT_PASSED, summary.path


class ResultBuilder:
    """Keeps the counts, the summaries, and only as many failures as a result could hold."""

    def __init__(self, files: int) -> None:
        self.counts = pb.Counts(files=files)
        self.verdicts: set[pb.Verdict] = set()
        self._summaries: list[pb.FileSummary] = []
        self._kept: list[_Kept] = []
        self._failures = 0
        self._flaky: list[_Kept] = []
        # A file that runs alone shows its output even when it passes.
        self.shows_output = False
        self._output = ""
        self._cpu_ms = 0
        self._peak_memory_kib = 0

    def add(self, run: pb.FileRun) -> None:
        # It is copied, since a part of a message keeps the whole of it in memory.
        summary = pb.FileSummary()
        summary.CopyFrom(run.summary)
        self._summaries.append(summary)
        self.verdicts.add(summary.verdict)
        counts, tests = self.counts, 0
        for name in ("passed", "failed", "skipped", "todo", "flaky"):
            if count := getattr(run.counts, name):
                setattr(counts, name, min(getattr(counts, name) + count, _UINT32_MAX))
                tests += count
        counts.failed_before += run.counts.failed_before
        counts.files_reused_by_function += summary.by_function
        counts.files_without_tests += summary.verdict == pb.VERDICT_NO_TESTS and not tests
        counts.files_joined += summary.joined
        if summary.reused_from:
            counts.files_reused += 1
            counts.files_imported += summary.reused_from.startswith(IMPORTED)
        else:
            self._cpu_ms += run.usage.cpu_ms
            self._peak_memory_kib = max(self._peak_memory_kib, run.usage.peak_memory_kib)

        self._failures += len(run.failures)
        self._keep(run.failures, summary.path, self._kept, LIMITS.kept_failures)
        self._keep(run.flaky, summary.path, self._flaky, LIMITS.shown_flaky)
        if self.shows_output and not run.failures:
            mark = "…" * (len(run.output) > SHOWN_OUTPUT_BYTES)
            self._output = mark + run.output[-SHOWN_OUTPUT_BYTES:].decode(errors="replace")

    def _keep(
        self, failures: Iterable[pb.Failure], path: str, kept: list[_Kept], most: int
    ) -> None:
        for place, failure in enumerate(failures):
            key = place, path, len(self._summaries)
            if len(kept) == most and key > kept[-1][:3]:
                break
            lengths = {name: len(getattr(failure, name)) for name in _TEXTS}
            insort(kept, _Kept(*key, _cut(failure, lengths, DETAIL_CHARACTERS[-1]), lengths))
            del kept[most:]

    def result(self, base: pb.Result) -> pb.Result:
        """`base` has the ids, the verdict, the error, the archives and the wall time."""
        result = pb.Result()
        result.CopyFrom(base)
        result.counts.CopyFrom(self.counts)
        result.usage.cpu_ms = min(self._cpu_ms, _UINT32_MAX)
        result.usage.peak_memory_kib = self._peak_memory_kib
        if result.HasField("error"):
            result.error.message = shorten(result.error.message, LIMITS.error_characters)
        if self._output:
            result.output = self._output
        result.flaky.extend(form.failure for form in _share(self._flaky, LIMITS.result_bytes // 4))
        # These numbers are at their widest while the room is measured.
        omitted = result.omitted
        omitted.failures = omitted.files = omitted.shortened_failures = _UINT32_MAX
        room = LIMITS.result_bytes - json_size(result)

        summaries = sorted(self._summaries, key=file_order)
        unclean = sum(json_size(each) for each in summaries[:100] if each.verdict not in CLEAN)
        forms = _share(self._kept, room - min(unclean, room // 8))
        result.failures.extend(form.failure for form in forms)
        room -= sum(form.size_bytes for form in forms)
        for summary in summaries:
            if (room := room - json_size(summary)) < 0:
                break
            result.files.append(summary)

        omitted.failures = min(self._failures - len(forms), _UINT32_MAX)
        omitted.shortened_failures = sum(form.shortened for form in forms)
        omitted.files = len(summaries) - len(result.files)
        return result


def _share(kept: list[_Kept], room: int) -> list[_Form]:
    """As many failures as fit in brief; then detail, of which the first get the most."""
    chosen = [(each, _form(each, DETAIL_CHARACTERS[0])) for each in kept]
    if any(form.shortened for _, form in chosen) or sum(f.size_bytes for _, f in chosen) > room:
        # Something may have to go, so keep room for the first ones to be useful.
        candidates, chosen, left = chosen, [], room * 3 // 4
        for each, form in candidates:
            if form.size_bytes <= left:
                chosen.append((each, form))
                left -= form.size_bytes
    chosen.sort(key=lambda pair: (pair[0].path, pair[0].place))

    forms = [form for _, form in chosen]
    spare = room - sum(form.size_bytes for form in forms)
    # Each takes at most half of what is spare, and then, in a second round, what is still left.
    for divisor in (2, 1):
        for index, (each, _) in enumerate(chosen):
            before = forms[index].size_bytes
            for characters in DETAIL_CHARACTERS[1:]:
                if not forms[index].shortened:
                    break
                form = _form(each, characters)
                if form.size_bytes - before > spare // divisor:
                    break
                if form.size_bytes > forms[index].size_bytes or not form.shortened:
                    forms[index] = form
            spare -= forms[index].size_bytes - before
    return forms


def _form(kept: _Kept, characters: int) -> _Form:
    failure = _cut(kept.failure, kept.lengths, characters)
    shortened = any(length > _allowed(name, characters) for name, length in kept.lengths.items())
    return _Form(failure, json_size(failure), shortened)


def _allowed(name: str, characters: int) -> int:
    return 0 if name in _CONTEXT and characters == DETAIL_CHARACTERS[0] else characters


def _cut(failure: pb.Failure, lengths: dict[str, int], characters: int) -> pb.Failure:
    fields = {field.name: value for field, value in failure.ListFields()}
    for name, length in lengths.items():
        if length <= (allowed := _allowed(name, characters)):
            continue
        text, gone = fields.pop(name, ""), length - allowed
        if name == "source":
            # A part of it might not hold the line that failed.
            fields.pop("source_line", None)
        elif allowed and name == "output":
            fields[name] = f"({gone} earlier characters) …{text[-allowed:]}"
        elif allowed:
            fields[name] = f"{text[:allowed]}… ({gone} more characters)"
    return pb.Failure(**fields)
