"""The other half of conformance: what every backend must let a job do, and must tell about it."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from cloche_sandbox.job import MARK, Access, Change, KeptFile, Tracking
from cloche_sandbox.profile import BUILT_IN
from tests.sandbox.roots import make_layer

PROFILES = {"default": BUILT_IN["default"]}
if sys.platform == "linux":
    PROFILES = {
        "overlay": BUILT_IN["default"],
        "copy": replace(BUILT_IN["default"], world="copy"),
        "landlock": BUILT_IN["landlock"],
    }
OBSERVED = sys.platform == "linux" and not os.environ.get("CLOCHE_TEST_UNOBSERVED")
FILES = {"a": "a", "same": "", "d/x": "x", "d/e/y": "y", "gone/x": "", "far/z": "z"}
# Each does something to directories that an ordinary user's overlay may be unable to do.
DIRECTORY_WORK = {
    "rename a new one": ("fs.mkdirSync('n'); fs.renameSync('n', 'm')", {"m": {}}),
    "rename a given one": (
        "fs.renameSync('d', 'far/d')",
        {"d": None, "far": {"z": "z", "d": {"x": "x", "e": {"y": "y"}}}},
    ),
    "rename from inside": (
        "process.chdir('d/e'); fs.renameSync('../e', '../f'); fs.writeFileSync('w', 'w')",
        {"d": {"x": "x", "f": {"y": "y", "w": "w"}}},
    ),
    "remove a given one": ("fs.rmSync('d', {recursive: true})", {"d": None}),
    "make one again": ("fs.rmSync('d', {recursive: true}); fs.mkdirSync('d')", {"d": {}}),
    "replace a file": ("fs.rmSync('a'); fs.mkdirSync('a')", {"a": {}}),
    "make a deleted one": ("fs.mkdirSync('gone')", {"gone": {}}),
}
GIVEN = {"a": "a", "same": "", "d": {"x": "x", "e": {"y": "y"}}, "far": {"z": "z"}, "b": "b"}
by_profile = pytest.mark.parametrize("profile", PROFILES.values(), ids=PROFILES)


@pytest.fixture
def tracked(bench, tmp_path):
    """Runs JavaScript in a world that has a deleted directory and an added file."""
    layer = make_layer(tmp_path / "layer", FILES)
    (tmp_path / "b").write_text("b")
    (tmp_path / "kept").mkdir()
    changes = [Change("gone", "remove"), Change("b", "file", str(tmp_path / "b"))]

    def run(code, profile):
        outcome = bench.node(
            f"const fs = require('fs'); {code}",
            layers=[layer],
            changes=changes,
            profile=profile,
            tracking=Tracking(str(tmp_path / "kept")),
        )
        assert (outcome.exit_code, outcome.limit) == (0, None), outcome.output
        return outcome

    return run


def contents(listing, given):
    """The world that a listing describes, with each file as its text."""
    if isinstance(listing, KeptFile):
        return Path(listing.source).read_text()
    if listing is None:
        return given
    below = given if isinstance(given, dict) else {}
    return {name: contents(entry, below.get(name)) for name, entry in listing.items()}


@by_profile
@pytest.mark.parametrize("work", DIRECTORY_WORK)
def test_directories_behave_as_in_a_checkout(tracked, profile, work):
    code, changed = DIRECTORY_WORK[work]
    outcome = tracked(f"console.log('once'); {code}", profile)
    expected = {name: entry for name, entry in (GIVEN | changed).items() if entry is not None}
    assert contents(outcome.written, GIVEN) == expected
    assert outcome.output == b"once\n"


@by_profile
def test_written_holds_what_the_job_changed_and_nothing_else(tracked, profile):
    code = """fs.writeFileSync('a', 'A'); fs.rmSync('d/x'); fs.mkdirSync('new');
    fs.writeFileSync('new/n', 'n'); fs.renameSync('d/e', 'new/e')"""
    written = tracked(code, profile).written
    changed = {"a": "A", "d": {}, "new": {"n": "n", "e": {"y": "y"}}}
    assert contents(written, GIVEN) == GIVEN | changed
    assert written["same"] is written["b"] is None


@by_profile
def test_history_holds_each_process_and_mark_where_paths_are_observed(bench, tracked, profile):
    code = f"""fs.writeFileSync('early', 'e'); fs.existsSync('{MARK}first');
    const child = ['-e', 'require("fs").readFileSync("a")'];
    require('child_process').spawnSync(process.execPath, child, {{stdio: 'inherit'}})"""
    outcome = tracked(code, profile)
    assert bench.conditions(profile).unobserved == (not OBSERVED)
    assert contents(outcome.written, GIVEN) == GIVEN | {"early": "e"}
    if not OBSERVED:
        assert outcome.history is outcome.observations is None
        return
    assert "bwrap" not in [each.program for each in outcome.history.processes[1:]]
    *_, parent, child = outcome.history.processes
    (mark,) = outcome.history.marks
    assert (mark.name, outcome.history.processes[mark.process]) == ("first", parent)
    assert contents(mark.world, GIVEN) == GIVEN | {"early": "e"}
    assert (child.program, child.parent) == ("node", mark.process)
    assert child.paths[1][f"{outcome.observations.world}/a"] & Access.READ


@by_profile
def test_a_file_can_be_watched(tracked, profile):
    code = """fs.watch('d', (_, name) => { console.log(name); process.exit() });
    setInterval(() => fs.writeFileSync('d/x', 'x'), 20)"""
    assert tracked(code, profile).output.split() == [b"x"]
