"""`cloche completion`: scripts made from the commands' own parsers, so they cannot drift."""

import argparse
from collections.abc import Iterator

from cloche.cli import options
from cloche.cli.main import COMMANDS, parser_for

_BASH = """\
_cloche() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} words=
  local before=${{COMP_WORDS[COMP_CWORD-1]}} command=${{COMP_WORDS[1]}}
  if [[ $COMP_CWORD == 1 ]]; then
    words='{commands}'
  elif [[ $word == -* ]]; then
    case $command in
{flags}
    esac
  else
    case "$command $before" in
{choices}
    esac
  fi
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _cloche cloche"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))
    options.add_examples(
        parser, 'eval "$(cloche completion bash)"', "cloche completion fish | source"
    )


def run(arguments: argparse.Namespace) -> int:
    words = {command: list(_words(command, parser_for(command))) for command in COMMANDS}
    if arguments.shell == "zsh":
        print("autoload -U +X bashcompinit && bashcompinit")
    print("\n".join(_fish(words)) if arguments.shell == "fish" else _bash(words))
    return 0


def _words(command: str, parser: argparse.ArgumentParser) -> Iterator[tuple[str, str]]:
    """Each flag, or the command itself, with the values that may follow it."""
    for action in parser._actions:
        choices = " ".join(action.choices or ())
        yield from ((word, choices) for word in action.option_strings or [command])
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from _words(name, subparser)


def _bash(words: dict[str, list[tuple[str, str]]]) -> str:
    flags, choices = [], []
    for command, pairs in words.items():
        names = " ".join(dict.fromkeys(word for word, _ in pairs if word.startswith("-")))
        flags.append(f"      {command}) words='{names}' ;;")
        choices += [f"      '{command} {word}') words='{rest}' ;;" for word, rest in pairs if rest]
    return _BASH.format(
        commands=" ".join(words), flags="\n".join(flags), choices="\n".join(choices)
    )


def _fish(words: dict[str, list[tuple[str, str]]]) -> Iterator[str]:
    for command, pairs in words.items():
        summary = COMMANDS[command][1]
        yield f'complete -c cloche -n __fish_use_subcommand -f -a {command} -d "{summary}"'
        start = f"complete -c cloche -n '__fish_seen_subcommand_from {command}'"
        for word, choices in dict.fromkeys(pairs):
            values = choices and f" -x -a '{choices}'"
            if word.startswith("-"):
                kind = "-l" if word.startswith("--") else "-s"
                yield f"{start} {kind} {word.lstrip('-')}{values}"
            elif values:
                yield start + values
