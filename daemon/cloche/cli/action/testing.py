"""The one step that has the signing key: it imports passes, tests, reports and exports."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from cloche.cli.action.job import Job, append, set_outputs, why_untrusted
from cloche.cli.action.summary import summary
from cloche.cli.github import annotations
from cloche.cli.junit import write_error_junit
from cloche.cli.terminal import plain
from cloche.client.blocking import Client, connect
from cloche.client.errors import Unavailable
from cloche.client.launch import stop_daemon
from cloche.client.signing_key import supplied_key
from cloche.core.errors import Refusal
from cloche.core.home import Home
from cloche.core.limits import LIMITS
from cloche.ledger.halves import public_half
from cloche.v1 import result_pb2 as pb

_CLOCHE = Path(sys.executable).with_name("cloche")
_REQUEST_ID = "action"
_ERRORS = (Refusal, Unavailable, OSError)


def run_tests(job: Job) -> bool:
    """Whether `cloche test` succeeded. Either way, it writes every report that can be written."""
    notes = []
    try:
        key, options = supplied_key(), job.test_options()
        with _new_daemon(job) as client, ThreadPoolExecutor(1) as beside:
            # This reads the checkout while Node is frozen. The run reports any error in it.
            beside.submit(client.accept_world, workspace=os.getcwd(), rev="HEAD")
            notes.append(_restore(job, client, public_half(key) if key else ""))
            succeeded, result = _test(job, client, options)
            why_not = why_untrusted() if key else "there is no `signing-key`"
            notes.append(f"No passes were saved: {why_not}." if why_not else _save(job, client))
    except _ERRORS as error:
        succeeded, result = False, _no_result(job, error)
    for note in notes:
        print(plain(note))
    append("GITHUB_STEP_SUMMARY", summary(result, job.shard, notes))
    set_outputs(verdict=pb.Verdict.Name(result.verdict).removeprefix("VERDICT_"), junit=job.junit)
    return succeeded


@contextmanager
def _new_daemon(job: Job) -> Iterator[Client]:
    """An earlier job's state could hold passes of another branch, which must not be exported."""
    home = Home(tempfile.mkdtemp(prefix="state-", dir=job.directory))
    # No next edit comes, so nothing is worth making ready for one.
    settings = {"warm": False} | ({"pass_age": job.pass_age} if job.pass_age else {})
    home.config.write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))
    os.environ["CLOCHE_HOME"] = str(home.root)
    try:
        with connect() as client:
            client.describe_daemon()
            yield client
    finally:
        # The key must not outlast the step.
        with suppress(Unavailable), connect(start=False, patience_s=0) as client:
            stop_daemon(home, client.describe_daemon().pid)


def _restore(job: Job, client: Client, own_pem: str) -> str:
    if not job.passes.exists():
        return "No passes were restored: the cache has none."
    if not (own_pem or job.public_keys):
        return "No passes were restored: there is no `public-key` or `signing-key` to check them."
    try:
        with job.passes.open("rb") as file:
            data = file.read(LIMITS.pass_file_bytes + 1)
        done = client.import_passes(data, own_pem + job.public_keys)
    except _ERRORS as error:
        return f"No passes were restored: {error}"
    keys = ", ".join(done.key_ids)
    return f"Passes restored: {done.passes}, signed by {keys}.{_left_out(done.left_out)}"


def _test(job: Job, client: Client, options: list[str]) -> tuple[bool, pb.Result]:
    """Raises what `cloche test` said, if it got no result."""
    command = [str(_CLOCHE), "test", f"--request-id={_REQUEST_ID}", *options]
    said = []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as process:
        for line in process.stderr or ():
            said.append(line)
            print(line, end="", file=sys.stderr, flush=True)
    with suppress(Refusal):
        reply = client.get_operation(operation_id=_REQUEST_ID)
        if reply.HasField("result"):
            job.receipt.write_text(f"{reply.receipt}\n")
            set_outputs(receipt=job.receipt)
            return process.returncode == 0, reply.result
    raise Unavailable("".join(said).strip() or "`cloche test` ended without a result.")


def _no_result(job: Job, error: Exception) -> pb.Result:
    """Reports what `cloche test` would have, had it got as far as a result."""
    result = pb.Result(verdict=pb.VERDICT_ERROR)
    result.error.message = str(error).encode(errors="backslashreplace").decode()
    write_error_junit(result.error.message, job.junit)
    print(*annotations(result), sep="\n")
    return result


def _save(job: Job, client: Client) -> str:
    try:
        done = client.export_passes()
        # An empty file would hide the earlier one, as after a build that broke. A failure must.
        if done.passes or done.failures:
            job.passes.write_bytes(done.file)
            set_outputs(save="true")
    except _ERRORS as error:
        return f"No passes were saved: {error}"
    return f"Passes to save: {done.passes}.{_left_out(done.left_out)}"


def _left_out(counts: Mapping[str, int]) -> str:
    return "".join(f" Left out {count}: {why}." for why, count in sorted(counts.items()))
