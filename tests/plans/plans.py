"""Writing small projects, and reading their plans."""

import json


def package(test=None, **fields):
    return json.dumps(({"scripts": {"test": test}} if test else {}) | fields)


def paths(dispatch):
    return [file.path for group in dispatch.groups for file in group.files]


def empty(*names):
    return dict.fromkeys(names, "")
