import contextlib
import os
import tempfile
from dataclasses import replace
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from cloche_sandbox.job import ROOT, VOLUME, Change, Job, SandboxError, Volume
from cloche_sandbox.profile import BUILT_IN
from cloche_sandbox.world import copy_world
from tests.sandbox.roots import make_layer

PATHS = st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map("/".join)
CHANGES = st.lists(st.tuples(PATHS, st.sampled_from(["remove", "directory", "file", "link"])))
LAYERS = {"a/a/a": "", "a/b": "", "b": "", "c": Path("a")}, {"a/a/b": "", "a/c/a": "", "b/a": ""}
DESCRIBE = """
sub describe { my $path = shift; my @status = lstat $path or die "$path: $!";
  print "$path $status[2] $status[9]\\n"; return if !-d _;
  opendir my $names, $path; describe("$path/$_") for grep !/^\\.\\.?$/, readdir $names }
describe '.'"""


def describe(top, path="."):
    status = os.lstat(f"{top}/{path}")
    yield f"{path} {status.st_mode} {int(status.st_mtime)}"
    if not os.path.islink(f"{top}/{path}") and os.path.isdir(f"{top}/{path}"):
        for name in os.listdir(f"{top}/{path}"):
            yield from describe(top, f"{path}/{name}")


@settings(max_examples=60)
@given(CHANGES, st.booleans())
def test_an_overlay_shows_what_a_copy_would(bench, steps, has_effects):
    # Without root, a job that has effects gets its top layer in the upper directory.
    profile = replace(BUILT_IN["default"], read_only=("/usr/share",) * has_effects)
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        layers = tuple(make_layer(top / str(n), files) for n, files in enumerate(LAYERS))
        changes, expected = [], None
        # A step that a copy refuses is left out.
        for path, kind in [("d", "remove"), *steps]:
            change = Change(path, kind, "a" if kind == "link" else f"{layers[0]}/b")
            os.chmod(copy := tempfile.mkdtemp(dir=top), 0o755)
            with contextlib.suppress(SandboxError):
                copy_world(Job(layers, (*changes, change), b"", 1), copy, None)
                changes.append(change)
                expected = sorted(describe(copy))
        outcome = bench.perl(DESCRIBE, layers=layers, changes=changes, profile=profile)
    assert sorted(outcome.output.decode().splitlines()) == expected


def test_work_that_an_overlay_can_do_costs_no_copy(bench, tmp_path):
    code = """mkdir 'n'; open my $f, '>', 'n/f'; rename 'n/f', 'd/f' or die; rmdir 'n' or die;
    unlink 'd/x' or die; mkdir '/tmp/a'; rename '/tmp/a', '/tmp/b' or die;
    open $f, '<', '/proc/mounts'; print grep m{^overlay /world }, <$f>"""
    outcome = bench.perl(code, layers=[make_layer(tmp_path, {"d/x": ""})])
    assert outcome.output.startswith(b"overlay"), outcome.output


def test_a_job_with_outside_effects_never_starts_again(bench, tmp_path):
    (tmp_path / "shared").mkdir()
    os.mkfifo(pipe := tmp_path / "shared/pipe")
    pipe.chmod(0o666)
    profile = replace(BUILT_IN["default"], read_only=(str(pipe.parent),))
    code = f"""open my $f, '>', '{pipe}'; syswrite $f, 'x';
    mkdir 'n'; rename 'n', 'm' or die; rename 'd', 'e' or die; -e 'e/x' && -e 'deps/y' or die"""
    with open(os.open(pipe, os.O_RDWR), "rb", buffering=0) as effects:
        layers = [
            make_layer(tmp_path / f"layer-{name[-1]}", {name: ""}) for name in ("d/x", "deps/y")
        ]
        assert bench.perl(code, layers=layers, profile=profile).exit_code == 0
        assert effects.read(9) == b"x"


def test_a_volume_is_an_overlay_or_a_copy_that_comes_out_whole(bench, tmp_path):
    source = make_layer(tmp_path / "data", {"db/kept": "1", "db/edited": "2", "old/gone": "3"})
    script = f"""chdir '{VOLUME}' and chmod 0700, 'db' and unlink 'old/gone' and rmdir 'old'
        and mkdir 'new' and open(my $file, '>>', 'db/edited') or die $!; print $file '4'"""
    sandbox = bench.start((f"{ROOT}/usr/bin/perl", "-e", script))
    volume = Volume(source, str(tmp_path / "out"))
    outcome = bench.wait(sandbox.run(Job((), (), b"", 60, volume=volume)))
    assert outcome.exit_code == 0, outcome.output
    texts = {name: Path(each.source).read_text() for name, each in outcome.volume.pop("db").items()}
    assert (texts, outcome.volume) == ({"kept": "1", "edited": "24"}, {"new": {}})
    assert Path(source, "db/edited").read_text() == "2"
