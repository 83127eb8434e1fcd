"""Builds sandbox roots and layers as the daemon would, without the daemon."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from cloche.toolchains.libraries import closure
from cloche_sandbox.host import prepare_root, sandbox_owner
from cloche_sandbox.world import MTIME_S

NODE = "opt/node/bin/node"


def _linux_files(node, programs):
    prefix = node.parent.parent
    files = {NODE: node}
    for program in (node, "/bin/sh", "/usr/bin/env", *programs):
        if program != node:
            files[program[1:]] = program
        listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=True)
        for library in map(os.path.normpath, re.findall(r"(/\S+) \(0x", listing.stdout)):
            bundled = prefix != Path("/usr") and Path(library).is_relative_to(prefix)
            files[f"opt/node/lib/{Path(library).name}" if bundled else library[1:]] = library
    return files


def make_root(directory, node, programs=()):
    node = Path(node).resolve()
    files = _linux_files(node, programs) if sys.platform == "linux" else closure(str(node), NODE)
    for name, source in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, directory / name)
        (directory / name).chmod(0o755)
    prepare_root(directory)
    return str(directory)


def make_layer(directory, files):
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            (directory / name).symlink_to(content)
        else:
            (directory / name).write_text(content)
    for path in (directory, *directory.rglob("*")):
        if os.name == "posix":
            os.utime(path, (MTIME_S, MTIME_S), follow_symlinks=False)
        if owner := sandbox_owner():
            os.lchown(path, *owner)
    return str(directory)
