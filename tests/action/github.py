"""Plays GitHub's runner for `action.yml`: its scripts really run, and its cache is a dictionary."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from cloche_sandbox.linux.diagnosis import find_bubblewrap
from tests.support import NODES, PROJECT, git

ACTION = yaml.safe_load((PROJECT / "action.yml").read_text())
DEFAULT_REF = "refs/heads/main"


def installed_action(root):
    """A copy of the action whose `scripts/setup` finds its packages there, and so fetches none."""
    (root / ".tools/stamps").mkdir(parents=True)
    (root / "scripts").mkdir()
    for name in ("scripts/action", "scripts/setup", "pyproject.toml"):
        shutil.copy(PROJECT / name, root / name)
    (root / ".venv").symlink_to(sys.prefix)
    stamp = [str(root.resolve()), (root / "pyproject.toml").read_text()]
    (root / ".tools/stamps/venv-run").write_text(json.dumps(stamp))
    return root


@dataclass
class Run:
    failed: bool = False
    log: str = ""
    summary: str = ""
    outputs: dict = field(default_factory=dict)
    # The files of each artifact, by its name.
    artifacts: dict = field(default_factory=dict)

    @property
    def annotations(self):
        return re.findall(r"(?m)^\s*::.*", self.log)


class Repository:
    """The runs of one repository, which share its caches."""

    def __init__(self, scratch, node=NODES[24], env=None):
        self.temporary = scratch / "temporary"
        self._action = installed_action(scratch / "action")
        places = [Path(node).parent, Path(find_bubblewrap(None)).parent, os.environ["PATH"]]
        self.env = dict(env or os.environ) | {"PATH": os.pathsep.join(map(str, places))}
        # The bytes under each ref, path and key, oldest first.
        self.caches = {}
        self._runs = 0

    def run(self, checkout, inputs, event="push", ref=DEFAULT_REF, env=None):
        """One job, on a machine that has nothing of an earlier one."""
        if self.temporary.exists():
            self.temporary.rename(tempfile.mkdtemp(dir=self.temporary.parent))
        self.temporary.mkdir()
        self._runs += 1
        defaults = {name: each.get("default", "") for name, each in ACTION["inputs"].items()}
        assert inputs.keys() <= defaults.keys()
        context = {f"inputs.{name}": value for name, value in (defaults | inputs).items()}
        context |= {"github.run_id": str(self._runs), "github.run_attempt": "1"}
        context["github.event.repository.default_branch"] = "main"
        variables = {
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": str(self._action),
            "GITHUB_WORKSPACE": str(checkout),
            "GITHUB_EVENT_NAME": event,
            "GITHUB_REF": ref,
            "GITHUB_SHA": git(checkout, "rev-parse", "HEAD"),
            "RUNNER_ENVIRONMENT": "self-hosted",
            "RUNNER_OS": "Linux",
            "RUNNER_TEMP": str(self.temporary),
        }
        run = Run()
        for step in ACTION["runs"]["steps"]:
            if not (_holds(step["if"], context) if "if" in step else not run.failed):
                continue
            if "run" in step:
                self._script(run, step, context, self.env | variables | (env or {}))
            else:
                given = {name: _expanded(value, context) for name, value in step["with"].items()}
                self._use(run, step["uses"].partition("@")[0], given, ref)
        run.outputs = {
            k: _expanded(each["value"], context) for k, each in ACTION["outputs"].items()
        }
        return run

    def _script(self, run, step, context, env):
        files = {name: self.temporary / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
        for name, path in files.items():
            path.write_text("")
            env[name] = str(path)
        env |= {name: _expanded(value, context) for name, value in step.get("env", {}).items()}
        directory = _expanded(step.get("working-directory", "."), context)
        done = subprocess.run(
            [step["shell"], "-eo", "pipefail", "-c", _expanded(step["run"], context)],
            cwd=Path(env["GITHUB_WORKSPACE"], directory),
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        run.failed |= bool(done.returncode)
        run.log += done.stdout
        run.summary += files["GITHUB_STEP_SUMMARY"].read_text()
        written = files["GITHUB_OUTPUT"].read_text()
        for name, _, value in re.findall(r"(?s)(\w+)<<(\w+)\n(.*?)\n\2\n", written):
            context[f"steps.{step['id']}.outputs.{name}"] = value

    def _use(self, run, action, given, ref):
        path = Path(given["path"])
        if action == "actions/cache/save":
            self.caches.setdefault((ref, path, given["key"]), path.read_bytes())
        elif action == "actions/cache/restore":
            for (scope, place, key), data in self.caches.items():
                is_seen = scope in (ref, DEFAULT_REF) and place == path
                if is_seen and key.startswith(given["restore-keys"]):
                    path.write_bytes(data)
        else:
            assert action == "actions/upload-artifact"
            assert not set(given["name"]) & set('":<>|*?\r\n\\/')
            run.artifacts[given["name"]] = {each.name: each.read_text() for each in path.iterdir()}


def _expanded(text, context):
    return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: context.get(found[1], ""), str(text))


def _holds(condition, context):
    form = r"\$\{\{ !cancelled\(\) && (\S+) ([!=])= '(\w*)' \}\}"
    name, sign, value = re.fullmatch(form, condition).groups()
    return (context.get(name, "") == value) == (sign == "=")
