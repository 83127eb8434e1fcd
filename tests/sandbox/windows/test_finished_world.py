"""The listing that Windows uses, which any system can make."""

import os
from pathlib import Path

import pytest

from cloche_sandbox.copied.written import FinishedWorld
from cloche_sandbox.job import Change, Job, KeptFile, SandboxError
from cloche_sandbox.world import MTIME_S, copy_world
from tests.sandbox.roots import make_layer
from tests.support import write


def test_a_change_is_found_whatever_its_size_and_time(tmp_path):
    files = {"same": "1", "changed": "1", "gone/x": "1", "link": Path("same")}
    job = Job((make_layer(tmp_path / "layer", files),), (Change("gone", "remove"),), b"", 1)
    world, kept = tmp_path / "world", tmp_path / "kept"
    world.mkdir()
    kept.mkdir()
    copy_world(job, str(world), None)
    roomy, small = (FinishedWorld(job, str(world), str(kept), most) for most in (2, 1))
    write(world, {"changed": "2", "gone/x": "1"})
    os.utime(world / "changed", (MTIME_S, MTIME_S))
    (world / "out").symlink_to(tmp_path)

    listing = roomy.listing()

    assert listing["same"] is listing["link"] is None
    assert listing["out"] == KeptFile("link", str(tmp_path))
    assert Path(listing["changed"].source).read_text() == "2"
    assert Path(listing["gone"]["x"].source).read_text() == "1"
    with pytest.raises(SandboxError, match=r"limits\.disk"):
        small.listing()
