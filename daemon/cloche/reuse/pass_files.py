"""The file in which passes travel. protos/cloche/v1/passes.proto has its format."""

import gzip
import io
import os
import zlib
from array import array
from collections import defaultdict
from collections.abc import Sequence

from google.protobuf.message import DecodeError

from cloche.core.groups import Trees
from cloche.core.limits import LIMITS, MIB
from cloche.core.records import DIGEST
from cloche.core.verdict import CLEAN
from cloche.ledger.keys import Keys, PublicKey, signed_bytes
from cloche.reuse.survey import QUESTIONS, Answers, Fact, Surveying, grouped
from cloche.store.trees import Tree
from cloche.v1 import passes_pb2 as pb
from cloche.v1.result_pb2 import FileRun, FileSummary, Measured

PAYLOAD_TYPE = "application/vnd.cloche.passes.v1+protobuf+gzip"
NOTHING = frozenset[Fact]()


class Packer:
    """Keeps each observation once, in a group with those that the same passes share."""

    def __init__(self) -> None:
        self._passes: list[pb.Pass] = []
        self._owners = defaultdict[tuple[int, frozenset[Fact]], list[int]](list)

    def __len__(self) -> int:
        return sum(not each.probe for each in self._passes)

    def add(
        self,
        passes: Sequence[tuple[pb.Pass, bytes]],
        surveying: Surveying,
        trees: Trees,
        root: Tree,
    ) -> None:
        """Each comes with its inputs, and holds in these trees. If it raises, none is added."""
        owners = defaultdict[int, list[int]](list)
        for number, (_, inputs) in enumerate(passes, len(self._passes)):
            for token in set(array("I", inputs)):
                owners[token].append(number)
        answers = surveying(owners.keys()).answers(trees, root)
        self._passes += (each for each, _ in passes)
        for token, numbers in owners.items():
            self._owners[token, answers.get(token, NOTHING)] += numbers

    def file(self) -> pb.PassFile:
        groups = defaultdict[tuple[int, ...], list[tuple[int, frozenset[Fact]]]](list)
        for observation, numbers in self._owners.items():
            groups[tuple(numbers)].append(observation)
        file, places = pb.PassFile(), defaultdict[int, list[int]](list)
        for place, (owners, observations) in enumerate(groups.items()):
            group = file.inputs.add(absent=sorted(t for t, facts in observations if not facts))
            # Paths that are alike compress well.
            for question, path, answer in sorted(f for _, facts in observations for f in facts):
                group.seen.add(question=question, path=os.fsencode(path), answer=answer)
            for number in owners:
                places[number].append(place)
        for number, each in enumerate(self._passes):
            (copy := (file.probes if each.probe else file.passes).add()).CopyFrom(each)
            copy.inputs[:] = places[number]
        return file


def expected_by(group: pb.Inputs) -> Answers:
    """It has each token of the group, also those that found nothing."""
    facts = (Fact(each.question, os.fsdecode(each.path), each.answer) for each in group.seen)
    return dict.fromkeys(group.absent, NOTHING) | grouped((fact.token, fact) for fact in facts)


def records_of(run: FileRun) -> FileRun:
    """The part of a pass that travels."""
    summary, measured = run.summary, run.measured
    return FileRun(
        summary=FileSummary(
            path=summary.path, verdict=summary.verdict, duration_ms=summary.duration_ms
        ),
        counts=run.counts,
        tests=run.tests,
        not_run=run.not_run,
        measured=Measured(is_covered=True, coverage=measured.coverage)
        if measured.is_covered
        else None,
    )


def encode(file: pb.PassFile, keys: Keys) -> bytes:
    """Raises ValueError if `decode` would find it too large."""
    _check_size(len(plain := file.SerializeToString()), LIMITS.unpacked_passes_bytes)
    data = keys.sign_bytes(PAYLOAD_TYPE, gzip.compress(plain, 6, mtime=0)).encode()
    _check_size(len(data), LIMITS.pass_file_bytes)
    return data


def decode(data: bytes, keys: Sequence[PublicKey]) -> tuple[pb.PassFile, str]:
    """The file and the id of the key that signed it, or else ValueError.

    Nothing is unpacked before its signature is known to be good.
    """
    _check_size(len(data), LIMITS.pass_file_bytes)
    packed, key_id = signed_bytes(data, PAYLOAD_TYPE, keys)
    try:
        plain = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(LIMITS.unpacked_passes_bytes + 1)
        _check_size(len(plain), LIMITS.unpacked_passes_bytes)
        file = pb.PassFile.FromString(plain)
    except (OSError, EOFError, zlib.error, DecodeError):
        raise ValueError("what was signed is no list of passes") from None
    questions = {seen.question for group in file.inputs for seen in group.seen}
    if not questions <= QUESTIONS:
        raise ValueError("it has observations that this release does not know")
    if not all(_is_well_formed(each, len(file.inputs)) for each in (*file.passes, *file.probes)):
        raise ValueError("one of its passes is malformed")
    return file, key_id


def _is_well_formed(each: pb.Pass, groups: int) -> bool:
    is_clean = each.run.summary.verdict in CLEAN and not (
        each.run.failures or each.run.counts.failed
    )
    # Every run has an input, if only its own file.
    has_inputs = max(each.inputs, default=groups) < groups
    return bool(is_clean or each.probe) and has_inputs and all(map(DIGEST.fullmatch, each.keys))


def _check_size(size_bytes: int, most_bytes: int) -> None:
    if size_bytes > most_bytes:
        raise ValueError(f"it is larger than {most_bytes // MIB} MiB")
