"""Run by scripts/wine: has a compiler compare each constant, layout and prototype with mingw's."""

import ctypes
import re
import subprocess
import tempfile
from pathlib import Path

from cloche_sandbox.windows import calls, headers

INCLUDES = "#define _WIN32_WINNT 0x0A00\n" + "".join(
    f"#include <{name}.h>\n" for name in ("windows", "aclapi", "sddl", "userenv")
)
SIZES = {"p": 8, "s": 8, "z": 8, "u": 4, "b": 4, "e": 4}


def compile_c(source, *options):
    command = ["x86_64-w64-mingw32-gcc", "-fsyntax-only", *options, "-xc", "-"]
    subprocess.run(command, input=INCLUDES + source, text=True, check=True)


def facts(declarations):
    for name, value in vars(headers).items():
        if type(value) is int:
            yield f"{name} == {value}"
        elif isinstance(value, type) and hasattr(value, "_fields_"):
            yield f"sizeof({name}) == {ctypes.sizeof(value)}"
            for field, _ in value._fields_:
                yield f"__builtin_offsetof({name}, {field}) == {getattr(value, field).offset}"
                yield f"sizeof((({name} *) 0)->{field}) == {getattr(value, field).size}"
    for functions in calls.PROTOTYPES.values():
        for name, letters in functions.items():
            result, arguments = re.search(rf"extern (.+) {name} \((.*)\);", declarations).groups()
            kinds = zip([result, *arguments.split(", ")], letters.replace(" ", ""), strict=True)
            yield from (f"sizeof({c}) == {SIZES[letter]}" for c, letter in kinds if c != "void")


def main():
    with tempfile.TemporaryDirectory() as directory:
        compile_c("", "-aux-info", f"{directory}/declarations")
        found = list(facts(Path(directory, "declarations").read_text()))
    compile_c("".join(f'_Static_assert({fact}, "{fact}");\n' for fact in found))
    print(f"{len(found)} facts agree with the headers")


if __name__ == "__main__":
    main()
