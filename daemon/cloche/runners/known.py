"""Every runner that Cloche knows."""

from cloche.runners.ava import AVA
from cloche.runners.jasmine import JASMINE
from cloche.runners.jest import JEST
from cloche.runners.mocha import MOCHA
from cloche.runners.node import NODE
from cloche.runners.playwright import PLAYWRIGHT
from cloche.runners.script import SCRIPT
from cloche.runners.tap import TAP
from cloche.runners.tape import TAPE
from cloche.runners.vitest import VITEST

# When only a package's dependencies tell its runner, the first of these wins.
RUNNERS = {
    runner.kind: runner
    for runner in (VITEST, JEST, MOCHA, TAPE, AVA, TAP, JASMINE, PLAYWRIGHT, NODE, SCRIPT)
}
# For a project that names none.
DEFAULT = NODE
# For a command that starts none.
BY_EXIT_CODE = SCRIPT
