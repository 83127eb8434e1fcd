"""Reads the options of the runners that list their own files, whose parsers agree on spellings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cloche.runners.runner import Call, Reading


def _plain(name: str) -> str:
    """`--no-foo-bar`, `--fooBar` and `--foo-bar.baz` are all spellings of one option."""
    return name.removeprefix("no-").partition(".")[0].replace("-", "").replace("_", "").lower()


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each option as it is shown to the user, and its name. A letter's case matters."""
    for word in arguments:
        option = word.partition("=")[0]
        if option == "--":
            return
        if option.startswith("--"):
            yield option, _plain(option[2:])
        elif option.startswith("-") and option[1:2].isalpha():
            # Letters can be joined, and a number can follow them, as in `-w2`.
            yield from ((f"-{letter}", letter) for letter in option[1:] if letter.isalpha())


def names(text: str) -> frozenset[str]:
    return frozenset(name if len(name) == 1 else _plain(name) for name in text.split())


@dataclass(frozen=True)
class Options:
    """The options that mean the same for a part of a suite, or that the listing looks into."""

    known: frozenset[str]
    # These choose tests within a file.
    filters: frozenset[str]
    # These do something other than run the files that the configuration finds.
    other_commands: tuple[str, ...] = ()

    def read(self, call: Call) -> Reading:
        """The arguments stay as they are. The JavaScript drops those that watch or ask Git."""
        options = list(_options(call.arguments))
        unknown = [shown for shown, name in options if name not in self.known | self.filters]
        reading = Reading(
            call.node_arguments,
            call.arguments,
            whole=f"Cloche does not know how to split its option {unknown[0]}" if unknown else "",
            filtered=any(name in self.filters for _, name in options),
        )
        for command in self.other_commands:
            if command in call.arguments:
                whole = f"Cloche does not know how to split `{call.program} {command}`"
                # Only a first word is surely the command, and a listing would carry that out.
                files = () if call.arguments[0] == command else None
                return replace(reading, files=files, whole=whole)
        return reading
