"""The libraries of macOS and Windows programs, on small images made here."""

import struct

import pytest

from cloche.toolchains.libraries import UnusableProgram, macho, pe
from tests.support import write

LOAD, WEAK, RPATH = 0xC, 0x80000018, 0x8000001C


def mach_o(*commands):
    body = b""
    for kind, text in commands:
        fixed = 12 if kind == RPATH else 24
        body += struct.pack("<3I", kind, 128, fixed).ljust(fixed, b"\0")
        body += text.encode().ljust(128 - fixed, b"\0")
    return struct.pack("<8I", 0xFEEDFACF, 0x100000C, 0, 2, len(commands), len(body), 0, 0) + body


def portable_executable(*names):
    """One section, at address 0x1000 and offset 0x200, that holds the table of imports."""
    optional = struct.pack("<H30xII16xII44xI8xII", 0x20B, 0x1000, 0x200, 0x2000, 0x200, 16, 4096, 1)
    head = b"MZ".ljust(60, b"\0") + struct.pack("<I4sHH12xHH", 64, b"PE", 0x8664, 1, 240, 2)
    head += optional.ljust(240, b"\0") + struct.pack("<8s4I", b".idata", 0x200, 4096, 0x200, 0x200)
    table = b"".join(struct.pack("<12xII", 0x1100 + 32 * n, 0x11F0) for n in range(len(names)))
    texts = b"".join(name.encode().ljust(32, b"\0") for name in names)
    return head.ljust(0x200, b"\0") + table.ljust(0x100, b"\0") + texts.ljust(0x100, b"\0")


def test_a_mach_o_program_brings_the_libraries_that_it_finds_from_itself(tmp_path):
    main = (RPATH, "@loader_path/../lib/"), (LOAD, "@rpath/a"), (WEAK, "@rpath/absent")
    files = {
        "bin/node": mach_o(*main, (LOAD, "/usr/lib/libSystem.B.dylib")),
        "lib/a": mach_o((LOAD, "@rpath/b")),
        "lib/b": mach_o((LOAD, "@loader_path/a")),
    }
    write(tmp_path, files | {"lib/unused": mach_o()})
    found = macho.closure(f"{tmp_path}/bin/node", "opt/bin/node", is_node=True)
    assert found == {f"opt/{name}": str(tmp_path / name) for name in files}


def test_a_library_at_an_absolute_path_cannot_be_frozen(tmp_path):
    write(tmp_path, {"node": mach_o((LOAD, "/opt/homebrew/lib/libuv.1.dylib"))})
    with pytest.raises(UnusableProgram, match=r"libuv\.1\.dylib"):
        macho.closure(f"{tmp_path}/node", "bin/node")


def test_a_windows_program_brings_the_libraries_beside_it(tmp_path):
    files = {
        "node.exe": portable_executable("A.dll", "KERNEL32.dll", "ucrtbase.dll"),
        "a.DLL": portable_executable("b.dll"),
        "b.dll": portable_executable("a.dll"),
    }
    write(tmp_path, files | {"ucrtbase.dll": "", "unused.dll": ""})
    found = pe.closure(f"{tmp_path}/node.exe", "bin/node", is_node=True)
    places = "bin/node", "bin/a.dll", "bin/b.dll"
    assert found == dict(zip(places, (str(tmp_path / name) for name in files), strict=True))


@pytest.mark.parametrize("reader", [macho, pe])
@pytest.mark.parametrize("content", [b"", b"#!/bin/sh\n", b"MZ", mach_o((LOAD, "a"))[:50]])
def test_anything_else_is_not_node(tmp_path, reader, content):
    write(tmp_path, {"node": content})
    with pytest.raises(UnusableProgram, match="not an executable binary"):
        reader.closure(f"{tmp_path}/node", "bin/node", is_node=True)
