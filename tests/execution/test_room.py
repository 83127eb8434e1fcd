"""However many sandboxes flood at once, the daemon holds one large outcome at a time."""

import re
from collections import Counter
from pathlib import Path

from cloche.core.limits import MIB

FLOOD = """
const { writeSync } = require('node:fs');
const event = `${JSON.stringify(['test', 'passed', 'n'.repeat(900), 1])}\\n`.repeat(1000);
writeSync(1, Buffer.alloc(17 << 20));
for (let i = 0; i < ROUNDS; i++) writeSync(3, event);
"""


def test_floods_on_sixteen_slots_stay_within_the_daemons_memory(new_daemon, repo):
    daemon = new_daemon("slots = 16\n")
    files = {f"{n}.test.js": FLOOD.replace("ROUNDS", "50" if n < 4 else "1") for n in range(16)}
    result = daemon.run(repo(files))
    assert Counter(file.limit for file in result.files) == {"report": 4, "": 12}
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 < 500 * MIB
