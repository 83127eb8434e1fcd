"""Packs the Node client, and installs it in a project outside the checkout."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.support import CLOCHE, NODES, PROJECT, TOOLS

MODULES = TOOLS / "typescript/node_modules"
PATH = os.pathsep.join([str(Path(NODES[24]).parent), str(Path(CLOCHE).parent), os.environ["PATH"]])


def install_client(directory):
    """The project. Its other packages are lent by `.tools`, so no registry is asked."""
    source, project = directory / "checkout/clients/node", directory / "project"
    built = shutil.ignore_patterns("node_modules", "dist", "generated", "*.tgz")
    shutil.copytree(PROJECT / "clients/node", source, ignore=built)
    (source / "node_modules").symlink_to(MODULES)
    for name in ("protos", "daemon"):
        (directory / "checkout" / name).symlink_to(PROJECT / name)
    project.mkdir()
    (project / "package.json").write_text('{"type": "module"}')

    def npm(*words, cwd):
        command = ["npm", *words, "--offline", "--no-update-notifier", "--no-audit", "--no-fund"]
        subprocess.run(command, cwd=cwd, env=os.environ | {"PATH": PATH}, check=True, stdout=2)

    npm("pack", "--pack-destination", directory, cwd=source)
    shutil.rmtree(directory / "checkout")
    lent = ("@grpc/grpc-js", "@grpc/proto-loader", "protobufjs", "@types/node")
    packages = *directory.glob("*.tgz"), *(MODULES / name for name in lent)
    npm("install", "--ignore-scripts", *packages, cwd=project)
    return project
