"""The soak's clients, the journal of what they were told, and its check against the ledger."""

import json
import random
import time
from collections import Counter, defaultdict

import cloche
from cloche.core.records import sha256
from cloche.v1 import result_pb2 as pb
from tests.support import NODES, sleeping, write

# The last two are cancelled: one while it surely runs, one in a race with its end.
KINDS = ("passing", "passing", "failing", "failing", "endless", "raced")
LAUNCHER_REASONS = ("SANDBOX_FAILED", "SANDBOX_UNAVAILABLE")


def kind_of(request_id):
    return random.Random(request_id).choice(KINDS)


def read_journal(path):
    lines = path.read_text().split("\n")[:-1]
    return [json.loads(line) for line in lines]


def fingerprint(result):
    return sha256(result.SerializeToString(deterministic=True))


class Caller:
    """Asks for one run after another. After a kill, it starts with the last that it asked for."""

    def __init__(self, home, checkout, journal, name):
        self._client = cloche.connect(home=home, start=False)
        self._checkout = checkout
        self._journal = journal
        self._name = name
        self._changing = (
            "changing.js" if (checkout / "package.json").exists() else "changing.test.js"
        )

    def run(self, stop_file):
        notes = read_journal(self._journal)
        asked = [note["asked"] for note in notes if "asked" in note and note["by"] == self._name]
        number = max(asked, default=0)
        while True:
            self._note(number, asked=number)
            write(self._checkout, {self._changing: _source(self._id(number))})
            self._insist(number)
            # The checkout has moved on since this one.
            self._insist(random.randint(0, number))
            if stop_file.exists():
                return
            number += 1

    def _id(self, number):
        return f"{self._name}-{number}"

    def _note(self, number, **facts):
        with self._journal.open("a") as journal:
            journal.write(json.dumps({"id": self._id(number), "by": self._name} | facts) + "\n")

    def _insist(self, number):
        while True:
            try:
                return self._ask(number)
            except cloche.Refusal as refusal:
                self._note(number, trouble=refusal.reason, message=str(refusal))
            except cloche.Unavailable as error:
                if str(error).startswith("The daemon failed"):
                    self._note(number, trouble="INTERNAL", message=str(error))
            time.sleep(0.05)

    def _ask(self, number):
        client, request_id = self._client, self._id(number)
        request = client.request(self._checkout, node=NODES[24], request_id=request_id)
        if kind_of(request_id) in ("endless", "raced"):
            reply = client.submit(request)
            self._note(number, operation=reply.operation_id)
            if not reply.HasField("result"):
                time.sleep(random.uniform(0, 0.3))
            cancelled = client.cancel_operation(operation_id=reply.operation_id).cancelled
            self._note(number, cancelled=cancelled)
        request.wait = True
        reply = client.submit(request)
        self._note(number, operation=reply.operation_id, answer=fingerprint(reply.result))


def call(home, checkout, journal, name, stop_file):
    Caller(home, checkout, journal, name).run(stop_file)


def _source(request_id):
    kind = kind_of(request_id)
    if kind == "endless":
        return f"// {request_id}\n{sleeping(200_000)}"
    check = f"require('node:assert').ok({str(kind != 'failing').lower()})"
    return f"require('node:test')('{request_id}', () => {check});\n"


def audit(notes, events, launcher_was_killed):
    """Figures, and faults. `launcher_was_killed` takes a time, and answers for its daemon."""
    told, operations, histories = defaultdict(list), defaultdict(list), defaultdict(list)
    for note in notes:
        told[note["id"]].append(note)
    for event in events:
        kind = event.WhichOneof("body")
        if kind == "called":
            operations[event.called.request_id].append(event.called.operation_id)
        if kind != "world_accepted":
            histories[getattr(event, kind).operation_id].append(event)

    figures, faults = Counter(), []
    for request_id in sorted({*told, *operations}):
        found = operations[request_id]
        if len(found) != 1:
            faults.append(f"{request_id} has {len(found)} operations")
            continue
        history = histories[found[0]]
        problems = _problems(request_id, told[request_id], history, launcher_was_killed)
        faults += (f"{request_id}: {problem}" for problem in problems)
        result = history[-1].settled.result
        figures[f"{pb.Verdict.Name(result.verdict)} {result.error.reason}".strip()] += 1
        figures["operations"] += 1
        figures["plans after T1"] += sum(event.HasField("planned") for event in history)
        figures["replays"] += sum(event.HasField("attempted") for event in history)
    figures["answers compared"] = sum("answer" in note for note in notes)
    figures["refusals"] = sum("trouble" in note for note in notes)
    return figures, faults


def _problems(request_id, notes, history, launcher_was_killed):
    def heard(key):
        return {note[key] for note in notes if key in note}

    kinds = Counter(event.WhichOneof("body") for event in history)
    if (kinds["called"], kinds["prepared"], kinds["settled"]) != (1, 1, 1):
        yield f"its events are {dict(kinds)}"
        return
    result = history[-1].settled.result
    is_late = history[1].prepared.dispatch.HasField("unplanned")
    if kinds["planned"] > is_late or (is_late and result.counts.files and not kinds["planned"]):
        yield f"its events are {dict(kinds)}"
    if heard("operation") != {result.operation_id} or heard("answer") != {fingerprint(result)}:
        yield "its caller was not told exactly what the ledger holds"
    if heard("cancelled") - {result.verdict == pb.VERDICT_CANCELLED}:
        yield "the answer to its cancel disagrees with its verdict"
    for note in notes:
        if note.get("trouble") not in (None, "SANDBOX_UNAVAILABLE"):
            yield f"{note['trouble']}: {note['message']}"

    kind, counts = kind_of(request_id), (result.counts.passed, result.counts.failed)
    if result.verdict == pb.VERDICT_CANCELLED:
        right = kind in ("endless", "raced")
    elif result.error.reason == "ATTEMPTS_SPENT":
        right = kinds["attempted"] == 2
    elif result.error.reason in LAUNCHER_REASONS:
        right = launcher_was_killed(history[-1].time_unix_ms / 1000)
    elif kind == "failing":
        names = [failure.test for failure in result.failures]
        right = (result.verdict, counts, names) == (pb.VERDICT_FAILED, (1, 1), [request_id])
    else:
        right = kind != "endless" and (result.verdict, counts) == (pb.VERDICT_PASSED, (2, 0))
    if not right:
        yield f"a {kind} run got {result}"
