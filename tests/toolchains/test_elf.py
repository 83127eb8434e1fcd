"""The libraries of Linux programs, and the modules that a distribution's Node loads from files."""

import io
import os
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given
from hypothesis import strategies as st

from cloche.toolchains.libraries import closure
from cloche.toolchains.libraries.elf_headers import parse_elf
from tests.support import NODES, TOOLS, write

PROGRAM = Path("/bin/true").read_bytes()


@pytest.mark.parametrize("program", [NODES[24], f"{TOOLS}/git/bin/git", "/bin/bash"])
def test_the_headers_are_read_as_pyelftools_reads_them(program):
    for path in closure(program, "bin/program").values():
        with open(path, "rb") as file:
            ours, theirs = parse_elf(file), ELFFile(file)
            tags = [vars(tag) for tag in theirs.get_section_by_name(".dynamic").iter_tags()]
            interpreters = [each.get_interp_name() for each in theirs.iter_segments("PT_INTERP")]
        assert ours.interpreter == "".join(interpreters)
        for name in ("needed", "rpath", "runpath"):
            assert ":".join(getattr(ours, name)) == ":".join(t[name] for t in tags if name in t)


@given(st.dictionaries(st.integers(4, 1023), st.sampled_from([0, 1, 2, 127, 255])), st.integers(0))
def test_a_damaged_program_is_read_or_is_no_program(changes, kept_bytes):
    data = bytearray(PROGRAM)
    for offset, value in changes.items():
        data[offset] = value
    elf = parse_elf(io.BytesIO(data[: kept_bytes or None]))
    assert elf is None or all(name.encode(errors="surrogateescape") in data for name in elf.needed)


def test_node_brings_the_modules_that_its_library_names_and_no_other_file(tmp_path):
    files = closure(NODES[24], "usr/bin/node", is_node=True)
    for place, host in files.items():
        if host.startswith(str(Path(NODES[24]).resolve().parent.parent)):
            (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / place).symlink_to(host)
    (library,) = (tmp_path / "usr/lib").glob("libnode.*")
    modules = tmp_path / "usr/share/nodejs"
    write(tmp_path, {"usr/share/nodejs/acorn/acorn.js": "", "elsewhere/nodejs/secret.js": ""})
    (modules / "link.js").symlink_to(tmp_path / "elsewhere/nodejs/secret.js")
    named = ["acorn/acorn.js", "absent.js", "link.js", "../../../elsewhere/nodejs/secret.js"]
    strings = b"".join(b"\0%s\0" % os.fsencode(f"{modules}/{name}") for name in named)
    for path, end in ((tmp_path / "usr/bin/node", b""), (library, strings)):
        data = path.read_bytes()
        path.unlink()
        path.write_bytes(data + end)
    added = closure(f"{tmp_path}/usr/bin/node", "usr/bin/node", is_node=True).keys() - files.keys()
    assert added == {f"{modules}/acorn/acorn.js"[1:]}
