"""The libraries of a Windows program: those that it imports from its own directory."""

import os
import posixpath

import pefile

from cloche.toolchains.libraries.programs import UnusableProgram, parser

_TABLES = ("DIRECTORY_ENTRY_IMPORT", "DIRECTORY_ENTRY_DELAY_IMPORT")
# The loader takes these from the system, whatever lies beside the program.
_SYSTEM = ("api-ms-", "ext-ms-", "ucrtbase.dll")


def closure(program: str, place: str, *, is_node: bool = False) -> dict[str, str]:
    """The host file for each path of a sandbox's root that has `program` at `place`."""
    program = os.path.realpath(program)
    if _imports(program) is None and is_node:
        raise UnusableProgram("is not an executable binary")
    beside = {entry.name.lower(): entry.path for entry in os.scandir(os.path.dirname(program))}
    files, pending = {place: program}, [program]
    while pending:
        for name in _imports(pending.pop()) or ():
            inside = posixpath.join(posixpath.dirname(place), name)
            if name in beside and inside not in files and not name.startswith(_SYSTEM):
                files[inside] = beside[name]
                pending.append(beside[name])
    return files


@parser
def _imports(path: str) -> tuple[str, ...] | None:
    try:
        with pefile.PE(path, fast_load=True) as image:
            tables = [pefile.DIRECTORY_ENTRY[f"IMAGE_{table}"] for table in _TABLES]
            image.parse_data_directories(tables, import_dllnames_only=True)
            entries = (entry for table in _TABLES for entry in getattr(image, table, ()))
            return tuple(entry.dll.decode(errors="replace").lower() for entry in entries)
    except pefile.PEFormatError:
        return None
