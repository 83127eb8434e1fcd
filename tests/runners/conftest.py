import itertools
import json

import pytest

from tests.projects import install
from tests.support import make_repo, write


@pytest.fixture(scope="module")
def package(tmp_path_factory, request):
    """Makes a package inside one checkout, which has the set of packages that the module NEEDS."""
    root = make_repo(tmp_path_factory.mktemp("packages"), {".gitignore": "node_modules\n"})
    install(root, request.module.NEEDS)
    numbers = itertools.count()

    def create(script, files, **manifest):
        directory = root / f"package{next(numbers)}"
        write(directory, {"package.json": json.dumps({"scripts": {"test": script}} | manifest)})
        write(directory, files)
        return directory

    return create
