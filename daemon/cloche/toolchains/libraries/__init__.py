"""The files that a program needs in order to start, found by parsing it and never by running it."""

import sys

from cloche.toolchains.libraries.programs import UnusableProgram

if sys.platform == "darwin":
    from cloche.toolchains.libraries.macho import closure
elif sys.platform == "win32":
    from cloche.toolchains.libraries.pe import closure
else:
    from cloche.toolchains.libraries.elf import closure

__all__ = ["UnusableProgram", "closure"]
