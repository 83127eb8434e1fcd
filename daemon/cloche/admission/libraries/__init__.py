"""The files that a program needs in order to start, found by parsing it and never by running it."""

import sys

from cloche.admission.libraries.programs import UnusableProgram

if sys.platform == "darwin":
    from cloche.admission.libraries.macho import closure
elif sys.platform == "win32":
    from cloche.admission.libraries.pe import closure
else:
    from cloche.admission.libraries.elf import closure

__all__ = ["UnusableProgram", "closure"]
