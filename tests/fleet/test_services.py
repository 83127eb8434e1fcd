import tempfile
from pathlib import Path

import pytest

from tests.fleet.test_fleet import run
from tests.services.shops import ALONE_IN_REDIS, REDIS, assert_passed, checking, ran, shop
from tests.services.test_tools import expecting, install_greeter
from tests.support import write


@pytest.fixture
def greeter():
    """Under /tmp it would look like something that the script had left there, which runs whole."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        Path(directory).chmod(0o755)
        yield install_greeter(Path(directory, "greeter"))


def test_a_worker_fetches_frozen_directories_recipes_and_what_steps_left(fleet, repo, greeter):
    (worker,) = fleet.add_workers(1)
    write(fleet.daemon.home.profiles, {"greeting.toml": f'directories = ["{greeter}"]'})
    text = checking(f"{ALONE_IN_REDIS} assert.equal(redis('GET', 'word'), 'hello');")
    files = shop(REDIS, "node --test", a=text, b=text, c=expecting(f"{greeter}/bin/greet", "hello"))
    settings = f"{REDIS}prepare = 'redis-cli -x SET word < word'"
    project = repo(files | {"cloche.toml": settings, "word": "hello"})
    assert_passed(result := run(fleet, project, profile="greeting"), 3)
    assert {file.worker.rpartition("/")[2] for file in result.files} == {worker.name}
    assert len(worker.logged("preparing")) == 1
    write(project, {"word": "howdy"})
    result = run(fleet, project, profile="greeting")
    assert (ran(result), result.counts.failed) == ({"test/a.test.js", "test/b.test.js"}, 2)

    write(project, shop(REDIS, "redis-cli SET word hello && node --test"))
    assert_passed(run(fleet, project, profile="greeting"), 3)
