"""Generated projects that look at files in every way, and random edits to them.

`python -m tests.reuse.edits COUNT [SEED]` makes a long run of the differential test.
"""

import json
import random
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support import Daemon, make_repo, write

DIRECTORIES = ["d", "d/sub", "e", "node_modules/dep"]
NAMES = ["x", "y", "z"]
PATHS = [f"{directory}/{name}" for directory in DIRECTORIES for name in NAMES]
CONTENTS = ["exports.v=1", "exports.v=2", "exports.v=33", "#!/bin/sh\necho 4", "#!d/x\n"]

# Each is an expression over the paths P and Q.
LOOKS = [
    "fs.readFileSync(P, 'utf8')",
    "await fs.promises.readFile(P, 'utf8')",
    "require('./' + P).v",
    "fs.existsSync(P)",
    "fs.accessSync(P, fs.constants.X_OK)",
    "describe(fs.statSync(P))",
    "describe(fs.lstatSync(P))",
    "describe(fs.fstatSync(fs.openSync(P)))",
    "fs.readlinkSync(P)",
    "fs.realpathSync.native(P)",
    "fs.readdirSync(path.dirname(P), { withFileTypes: true }).map((e) => [e.name, e.isFile()])",
    "fs.readdirSync(P)",
    "fs.readFileSync(P + '/../' + path.basename(Q), 'utf8')",
    "fs.readFileSync('/tmp/..' + path.resolve(P), 'utf8')",
    "fs.readFileSync('/proc/self/cwd/' + P, 'utf8')",
    "(process.chdir(path.dirname(P)), fs.readFileSync(path.basename(Q), 'utf8'))",
    "fs.readFileSync(`/proc/self/fd/${fs.openSync(path.dirname(P))}/x`, 'utf8')",
    "shell(`read line < ${P}; echo $line`)",
    "shell(`cd ${path.dirname(P)} && echo *`)",
    "String(child.spawnSync('./' + P).stdout)",
    "await inThread(P)",
    "(fs.renameSync(P, 'moved'), fs.readFileSync('moved', 'utf8'))",
    "(fs.renameSync(path.dirname(P), 'moved'), fs.readFileSync('moved/x', 'utf8'))",
    "(fs.renameSync(P, Q), fs.readFileSync(Q, 'utf8'))",
    "(fs.linkSync(P, 'hard'), fs.readFileSync('hard', 'utf8'))",
    "(fs.symlinkSync(path.resolve(P), '/tmp/soft'), fs.readFileSync('/tmp/soft', 'utf8'))",
    "(fs.copyFileSync(P, '/tmp/copy'), fs.readFileSync('/tmp/copy', 'utf8'))",
    "(fs.mkdirSync(P), fs.readFileSync(P + '/../' + path.basename(Q), 'utf8'))",
    "(fs.unlinkSync(P), fs.mkdirSync(P), fs.existsSync(P + '/../' + path.basename(Q)))",
    "(fs.appendFileSync(P, '!'), fs.readFileSync(Q, 'utf8'))",
    "fs.writeFileSync(P, '', { flag: 'wx' })",
    "fs.rmdirSync(path.dirname(P))",
]

# The test's name is what it saw, so a stale reuse shows even though every test passes.
TEMPLATE = """
const fs = require('node:fs'), path = require('node:path'), child = require('node:child_process');
const describe = (s) => [s.mode, s.isDirectory() || s.size, s.mtimeMs];
const shell = (command) => child.execSync(command, { stdio: 'pipe' }).toString();
const inThread = (file) => new Promise((resolve, reject) => {
  const code = `require('worker_threads').parentPort.postMessage(
    require('fs').readFileSync(${JSON.stringify(file)}, 'utf8'))`;
  const { Worker } = require('node:worker_threads');
  new Worker(code, { eval: true }).on('message', resolve).on('error', reject);
});
const [P, Q] = PATHS;
(async () => LOOK)().catch((error) => error.code ?? error.name)
  .then((seen) => require('node:test')(`saw ${JSON.stringify(seen)}`, () => {}));
"""


def looker(look, first, second):
    return TEMPLATE.replace("PATHS", json.dumps([first, second])).replace("LOOK", look)


def clear(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def edit(project, chance):
    """Content, create, delete, rename, mode or link, in the source or in a dependency."""
    target = project / chance.choice(PATHS * 3 + DIRECTORIES)
    other = chance.choice(PATHS + DIRECTORIES)
    for parent in reversed(target.relative_to(project).parents[:-1]):
        if (project / parent).is_symlink() or not (project / parent).is_dir():
            clear(project / parent)
            (project / parent).mkdir()
    kind = chance.choice(["content"] * 4 + ["delete", "rename", "mode", "link"])
    source = project / other
    plain = source.is_file() and source.resolve() == source
    if kind == "mode" and target.is_file():
        target.chmod(target.stat().st_mode ^ 0o111)
    elif kind == "rename" and plain and not source.is_relative_to(target):
        clear(target)
        source.rename(target)
    elif kind == "link":
        clear(target)
        target.symlink_to("../" * (len(target.relative_to(project).parts) - 1) + other)
    elif kind == "delete":
        clear(target)
    else:
        if target.is_symlink() or not target.is_file():
            clear(target)
        target.write_text(chance.choice(CONTENTS))
    return kind, str(target.relative_to(project)), other


def seen(daemon, result):
    records = daemon.call("ArchiveRead", uri=result.archives[0].uri, query={}).tests
    return {test.record.file: (test.record.name, test.record.status) for test in records}


def compare(daemon, project, seed, edits, looks):
    """Edits a new project, and returns how many files were reused and how many ran."""
    chance = random.Random(seed)
    tree = {path: chance.choice(CONTENTS) for path in chance.sample(PATHS, 8)}
    for number, look in enumerate(looks):
        tree[f"t{number}.test.js"] = f"// {seed}" + looker(look, *chance.choices(PATHS, k=2))
    make_repo(project, {".gitignore": "node_modules/\n"})
    write(project, tree)
    daemon.run(project)
    reused = 0
    for _ in range(edits):
        change = edit(project, chance)
        result = daemon.run(project)
        assert result.counts.passed == len(looks), result
        if files := [file.path for file in result.files if file.reused_from]:
            # Another timeout makes it another dispatch, whose passes the next round cannot reuse.
            fresh = seen(
                daemon, daemon.run(project, files=files, fresh=True, file_timeout_ms=99_000)
            )
            answers = seen(daemon, result)
            for file in files:
                assert answers[file] == fresh[file], (seed, change, tree[file])
        reused += len(files)
    return reused, edits * len(looks) - reused


def main(count, seed=0):
    with tempfile.TemporaryDirectory() as scratch:
        daemon = Daemon(Path(scratch, "home")).start()
        try:
            totals = []
            for number in range(seed, seed + count // 25):
                looks = [LOOKS[(number * 4 + offset) % len(LOOKS)] for offset in range(4)]
                totals.append(compare(daemon, Path(scratch, str(number)), number, 25, looks))
        finally:
            daemon.stop()
    reused, ran = map(sum, zip(*totals, strict=True))
    print(f"{len(totals) * 25} edits: {reused} reused files agreed with a fresh run; {ran} ran")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
