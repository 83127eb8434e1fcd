"""`cloche profile`: what a profile resolves to, and whether it holds on this host."""

import argparse
import hashlib
import json

from cloche.cli import options
from cloche.cli.terminal import one_line, plain
from cloche.core.errors import Refusal
from cloche.core.home import Home
from cloche.core.records import sha256
from cloche.toolchains.profiles import profile_record, read_profile
from cloche_sandbox.backends import BACKENDS
from cloche_sandbox.host import describe_plan
from cloche_sandbox.profile import Profile, profile_names


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("list", help="one line for each profile")
    show = actions.add_parser("show", help="the resolved values, digest, effect class and plan")
    show.add_argument("name", metavar="NAME", nargs="?", default="default")
    show.add_argument("--backend", choices=BACKENDS, help="the plan of another OS's backend")
    check = actions.add_parser("check", help="exit 1 if a profile is not valid")
    check.add_argument("names", metavar="NAME", nargs="*", help="default: all")
    options.add_examples(parser, "cloche profile show strict", "cloche profile check")


def run(arguments: argparse.Namespace) -> int:
    directory = Home().profiles
    if arguments.action == "show":
        _show(read_profile(arguments.name, directory), arguments.backend)
        return 0
    valid = True
    for name in getattr(arguments, "names", None) or profile_names(directory):
        try:
            profile = read_profile(name, directory)
            print(f"{name:<12} {_digest(profile)} {_effect_class(profile)} {profile.backend}")
        except Refusal as refusal:
            valid = False
            print(f"{one_line(name):<12} not valid: {plain(str(refusal))}")
    return int(arguments.action == "check" and not valid)


def _show(profile: Profile, backend: str | None) -> None:
    facts = {"name": profile.name, "digest": _digest(profile), "effect": _effect_class(profile)}
    facts |= {key: json.dumps(value) for key, value in profile.settings().items()}
    for key, value in facts.items():
        print(f"{key:<12} {value}")
    print(f"\n{plain(describe_plan(profile, backend))}")


def _digest(profile: Profile) -> str:
    def file_digest(path: str) -> str:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return sha256(profile_record(profile, file_digest, lambda _, gather: gather().manifest()))


def _effect_class(profile: Profile) -> str:
    return "REPLAY_SAFE" if profile.replay_safe else "AT_MOST_ONCE"
