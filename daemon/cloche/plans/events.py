"""What js/intercept.cjs says of each Node process of a script. A script can forge these."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints

from cloche.runners.commands import command_text

_Word = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]


class Start(BaseModel):
    """The start of one Node process."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    id: int
    # A "parent" only passes commands on. "tests" is a step that began to run tests by itself.
    role: Literal["call", "check", "parent", "step", "skipped", "tests"]
    # As a person would type it.
    text: Annotated[str, AfterValidator(command_text)]
    # The name of its command and of the package that has it, where those are known.
    program: _Word
    package: _Word
    # The script that it is part of, such as "pretest".
    event: _Word
    # It is a check that runs, and so reads no file that a test leaves.
    inert: bool
    # The script was ended here.
    stopped: bool = False

    # The rest is for a call.
    runner: _Word = ""
    directory: _Word = ""
    node_arguments: tuple[_Word, ...] = ()
    arguments: tuple[_Word, ...] = ()
    command: tuple[_Word, ...] = ()
    # It ran under this tool, with these options.
    coverage_tool: tuple[_Word, ...] = ()
    has_thresholds: bool = False
    variables: Mapping[_Word, _Word] = {}
    # The script has unset a variable, or changed a limit or the umask.
    altered: bool = False
    # A name in the temporary or the home directory, of which a layer holds nothing.
    left_outside: tuple[_Word, ...] = ()


def read_starts(events: Iterable[object]) -> list[Start]:
    """Raises ValueError on an event that is not known."""
    return [Start.model_validate(event) for event in events]
