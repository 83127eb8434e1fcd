"""Breaks functions of a real project one at a time, and checks each file that was reused.

    python -m tests.coverage.breaking CHECKOUT COUNT SOURCE_GLOB [TEST_FILE ...]

A file is reused under many edits, so it first runs fresh only once, with all of those functions
made to kill its process. If it passes, it has entered none. Otherwise each edit is tried alone.
"""

import random
import re
import sys
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from tests.support import Daemon

BODY = re.compile(r"^[^*/\n]*(\bfunction\b.*|=>) \{$", re.MULTILINE)
BREAKING = " throw new Error('broken');"
KILLING = " process.kill(process.pid, 'SIGKILL');"
TIMEOUT_MS = 20_000


def bodies(sources, seed=0):
    """The start of each function's body, in a random order."""
    found = [(path, m.end()) for path in sorted(sources) for m in BODY.finditer(path.read_text())]
    random.Random(seed).shuffle(found)
    return found


@contextmanager
def inserted(code, places):
    texts = {path: path.read_text() for path, _ in places}
    for path, offset in sorted(places, reverse=True):
        text = path.read_text()
        path.write_text(text[:offset] + code + text[offset:])
    try:
        yield
    finally:
        for path, text in texts.items():
            path.write_text(text)


def check(daemon, root, count, sources, files):
    def run(files, fresh=False, **options):
        # A broken test often leaves its server open.
        fields = {"fresh": fresh, "options": options | {"force_exit": True}}
        result = daemon.run(root, files=files, file_timeout_ms=TIMEOUT_MS, **fields)
        return daemon.call("GetOperation", operation_id=result.operation_id, hydrate=True).result

    first = run(files, reuse="REUSE_FUNCTIONS")
    print(f"unedited: {first.counts.files} files, {len(first.failures)} failures", flush=True)
    failing = {each.file for each in first.failures}
    files = [file.path for file in first.files if file.path not in failing]
    reused_under, broken = defaultdict(list), 0
    for place in bodies(sources):
        if broken == count:
            break
        # Reused files are reported first, and one failure shows that the edit breaks something.
        with inserted(BREAKING, [place]):
            result = run(files, reuse="REUSE_FUNCTIONS", bail=True)
        reused = [file.path for file in result.files if file.reused_from]
        for path in reused if result.failures else ():
            reused_under[path].append(place)
        broken += bool(result.failures)
        print(place[0].name, place[1], f"broken={bool(result.failures)}", len(reused), flush=True)
    together = defaultdict(list)
    for path, places in reused_under.items():
        together[tuple(places)].append(path)
    wrong = []
    for places, paths in together.items():
        with inserted(KILLING, places):
            doubted = {each.file for each in run(paths, fresh=True).failures}
        for place in places if doubted else ():
            with inserted(BREAKING, [place]):
                wrong += [(place, each.file) for each in run(sorted(doubted), fresh=True).failures]
    total = sum(map(len, reused_under.values()))
    print(f"{broken} breaking edits, {total} reused files, {len(wrong)} of which fail fresh", wrong)
    return not wrong and broken == count


def main(root, count, pattern, *files):
    root = Path(root).resolve()
    sources = [path for path in root.glob(pattern) if "test" not in str(path.relative_to(root))]
    with tempfile.TemporaryDirectory(prefix="cloche-breaking-", dir="/var/tmp") as home:
        daemon = Daemon(home).start()
        try:
            sys.exit(not check(daemon, root, int(count), sources, list(files)))
        finally:
            daemon.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
