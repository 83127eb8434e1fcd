"""What GitHub tells a step about its job, and how the step answers."""

import os
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from cloche.client.node import find_node
from cloche.core.errors import Reason, Refusal
from cloche.core.records import sha256
from cloche.worlds.host_paths import Untrusted

# Many other events run on the default branch's ref too, and anyone can cause those.
_TRUSTED_EVENTS = ("push", "schedule", "workflow_dispatch")
_OUR_OPTIONS = ("--rev", "--shard", "--junit", "--request-id", "--daemon")


@dataclass(frozen=True)
class Job:
    """The action's inputs, and the places that follow from them."""

    shard: str
    args: str
    public_keys: str
    pass_age: str
    # Jobs with the same label run the same tests in the same way, and share their passes.
    label: str

    @classmethod
    def from_environment(cls) -> "Job":
        shard, args, name = (_input(each) for each in ("SHARD", "ARGS", "NAME"))
        host = [os.environ.get(each, "") for each in ("RUNNER_OS", "RUNNER_ARCH", "ImageOS")]
        place = os.path.relpath(os.curdir, os.environ["GITHUB_WORKSPACE"])
        digest = sha256(ascii([name, shard, args, place, _node(), *host]).encode())
        # Neither a cache's key nor an artifact's name may hold every character.
        words = re.findall(r"[A-Za-z0-9]+", f"{name[:40]} {shard[:20].replace('/', ' of ')}")
        label = "-".join(["cloche", *words, digest[:12]])
        return cls(shard, args, _input("PUBLIC_KEY"), _input("PASS_AGE"), label)

    @property
    def directory(self) -> Path:
        """It is the same in each run, since a cache is restored only to the path that it had."""
        return Path(os.environ["RUNNER_TEMP"], self.label)

    @property
    def passes(self) -> Path:
        return self.directory / "passes"

    @property
    def reports(self) -> Path:
        return self.directory / "reports"

    @property
    def junit(self) -> Path:
        return self.reports / "junit.xml"

    @property
    def receipt(self) -> Path:
        return self.reports / "receipt.json"

    def test_options(self) -> list[str]:
        try:
            words = shlex.split(self.args)
        except ValueError as error:
            raise _refusal(f"`args` cannot be split into words: {error}.") from None
        for option in _OUR_OPTIONS:
            if any(word.partition("=")[0] == option for word in words):
                raise _refusal(f"The action decides {option} itself. Take it out of `args`.")
        shard = [f"--shard={self.shard}"] if self.shard else []
        # Only the runs of a commit are exported.
        return ["--rev=HEAD", f"--junit={self.junit}", *shard, *words]


def why_untrusted() -> str:
    """Why this job's passes must not serve other jobs. Empty if they may."""
    event, branch = os.environ["GITHUB_EVENT_NAME"], _input("DEFAULT_BRANCH")
    if event not in _TRUSTED_EVENTS:
        return f"the event is {event}"
    # A schedule runs only on the default branch, and its event may not name that.
    if event != "schedule" and os.environ["GITHUB_REF"] != f"refs/heads/{branch}":
        return "this is not the default branch"
    if _checked_out() != os.environ["GITHUB_SHA"]:
        return "the checkout is not the default branch's commit"
    return ""


def set_outputs(**outputs: object) -> None:
    end = os.urandom(16).hex()
    append("GITHUB_OUTPUT", "".join(f"{k}<<{end}\n{v}\n{end}\n" for k, v in outputs.items()))


def append(variable: str, text: str) -> None:
    with open(os.environ[variable], "a", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)


def _input(name: str) -> str:
    return os.environ.get(f"INPUT_{name}", "").strip()


def _node() -> str:
    """Its path has its version, where `actions/setup-node` installed it."""
    try:
        return find_node(None, os.curdir)
    except Refusal:
        return ""  # The run reports this.


def _checked_out() -> str:
    untrusted = Untrusted(os.curdir)
    # In a container, the checkout belongs to another user.
    words = ["-c", "safe.directory=*", "rev-parse", "--verify", "HEAD"]
    if not (git := untrusted.which("git")):
        return ""
    env = untrusted.environment(os.environ)
    return subprocess.run([git, *words], env=env, capture_output=True, text=True).stdout.strip()


def _refusal(message: str) -> Refusal:
    return Refusal(Reason.INVALID_REQUEST, message)
