import json
import shutil

from cloche.core.limits import LIMITS
from cloche.v1.result_pb2 import VERDICT_FAILED, VERDICT_PASSED
from tests.support import PASSING, git, write

WRITES = "require('node:test')('writes', () => require('node:fs').writeFileSync('tmp/x', ''));"


def test_an_empty_directory_is_in_the_world_and_not_in_the_git_tree(repo, accept):
    checkout = repo({".gitignore": "*.log\ndist", "lib/a.js": ""})
    clean = accept(checkout)
    for path in ("tmp/deep", "lib/out", "dist/ignored", "own/inner"):
        (checkout / path).mkdir(parents=True)
    write(checkout, {"logs/x.log": "", "own/.gitignore": "*"})
    snapshot = accept(checkout)
    added = {path for path, _, _ in clean.source.diff(snapshot.source)}
    assert added == {"tmp", "tmp/deep", "lib/out", "logs"}
    assert snapshot.world.empty_directories == ["lib/out", "logs", "tmp"]
    assert snapshot.world.git_tree == git(checkout, "rev-parse", "HEAD^{tree}")
    assert accept(checkout, "HEAD").world == clean.world
    write(checkout, {"tmp/file": ""})
    shutil.rmtree(checkout / "logs")
    assert accept(checkout).world.empty_directories == ["lib/out", "tmp/deep"]
    for number in range(LIMITS.listed_empty_directories):
        (checkout / str(number)).mkdir()
    assert accept(checkout).world.empty_directories == ["."]


def test_a_receipt_proves_a_commit_only_if_no_test_saw_an_empty_directory(daemon, repo, tmp_path):
    (tmp_path / "key").write_text(daemon.call("DescribeDaemon").public_key)

    def verified(checkout, reused):
        result = daemon.run(checkout)
        assert (result.verdict, result.counts.files_reused) == (VERDICT_PASSED, reused)
        receipt = daemon.call("GetOperation", operation_id=result.operation_id).receipt
        (tmp_path / "receipt").write_text(receipt)
        words = "--receipt", tmp_path / "receipt", "--key", tmp_path / "key", "--rev", "HEAD"
        return daemon.cli("verify", *words, cwd=checkout).stdout.splitlines()[-1]

    package = {"package.json": json.dumps({"scripts": {"test": "node --test"}})}
    blind, relying = (repo(package | {"a.test.js": text}) for text in (PASSING + "//", WRITES))
    for checkout in (blind, relying):
        (checkout / "tmp").mkdir()
    assert verified(blind, 0).startswith("VERIFIED")
    for reused in (0, 1):
        assert 'empty directories that a commit cannot hold ("tmp")' in verified(relying, reused)
    assert daemon.run(relying, rev="HEAD").verdict == VERDICT_FAILED
