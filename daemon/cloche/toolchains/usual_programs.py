"""What scripts and tests expect of any Linux host: its programs, with their helpers and data."""

import os
from contextlib import suppress

from cloche.store.host_trees import HostFiles
from cloche.toolchains.host_files import (
    ON_PATH,
    SYSTEM_BINS,
    add_directory,
    add_program,
    is_installed,
    recipe,
)
from cloche.toolchains.libraries import UnusableProgram

# POSIX's utilities, except those for object files, terminals, printers, mail and jobs.
_POSIX = """
    [ awk basename bc cat chgrp chmod chown cksum cmp comm cp csplit cut date dd df diff dirname
    du echo ed env expand expr false find fold getconf gettext grep head iconv id join kill link ln
    locale logname ls m4 make mkdir mkfifo mv nice nl nohup od paste patch pathchk pr printf ps pwd
    readlink realpath rm rmdir sed sh sleep sort split stty tail tee test time timeout touch
    tr true tsort tty uname unexpand uniq unlink wc xargs
"""
# The rest of what every distribution installs with them, and scripts take for granted.
_COMMON = """
    arch base64 bash dash egrep envsubst fgrep flock getent getopt groups gunzip gzip hostname
    install md5sum mktemp nproc pgrep pkill printenv rev seq setsid sha1sum sha256sum sha512sum shuf
    stat sync tac tar truncate which whoami yes zcat
"""
_GIT = "git git-receive-pack git-upload-archive git-upload-pack"
NAMES = tuple(f"{_POSIX} {_COMMON} {_GIT}".split())

# These are relative to Git's prefix. Distributions differ in where they keep its helpers.
_GIT_HELPERS = ("lib/git-core", "libexec/git-core", "libexec/git")
# These are for the network, mail and logins. With curl's libraries they would double the size.
_UNUSED_HELPERS = (
    *("git-daemon", "git-http-backend", "git-http-fetch", "git-http-push", "git-remote-http"),
    *("git-imap-send", "git-shell", "scalar"),
)
_GIT_DATA = ("share/git-core/templates", "bin/gettext.sh")
# Each directory, with what is left out of it. Those two repeat every zone.
_DATA = {
    "/usr/lib/locale/C.utf8": (),
    "/usr/lib/locale/C.UTF-8": (),
    "/usr/share/zoneinfo": ("posix", "right"),
}
RECIPE = recipe(__file__)


def usual_programs() -> HostFiles:
    """A host that lacks one of them, or one of its libraries, goes without it."""
    found = HostFiles()
    found.watch(*SYSTEM_BINS, *_DATA)
    for name in NAMES:
        candidates = (os.path.realpath(f"{directory}/{name}") for directory in SYSTEM_BINS)
        if program := next(filter(_is_program, candidates), None):
            # Each place is a file and not a link, so a process is named as it was called.
            with suppress(UnusableProgram):
                for directory in ON_PATH:
                    add_program(found, program, f"{directory}/{name}")
    if git := found.files.get("usr/bin/git"):
        _add_git(found, os.path.dirname(os.path.dirname(git)))
    for directory, without in _DATA.items():
        _add_in_place(found, directory, without)
    return found


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK) and is_installed(path)


def _add_in_place(found: HostFiles, path: str, without: tuple[str, ...] = ()) -> None:
    if is_installed(real := os.path.realpath(path)):
        if os.path.isdir(real):
            add_directory(found, real, path[1:], without)
        else:
            found.files[path[1:]] = real


def _add_git(found: HostFiles, prefix: str) -> None:
    """Git has the paths of its helpers and templates built in, so they keep their places."""
    before = set(found.files)
    for directory in _GIT_HELPERS:
        _add_in_place(found, os.path.join(prefix, directory), _UNUSED_HELPERS)
    for place in sorted(found.files.keys() - before):
        with suppress(UnusableProgram):
            add_program(found, found.files.pop(place), place)
    for path in _GIT_DATA:
        _add_in_place(found, os.path.join(prefix, path))
