"""The version of this package."""

import re

VERSION = "0.2.0.dev0"


def is_older(version: str, than: str) -> bool:
    def numbers(text: str) -> list[int]:
        return [int(digits) for digits in re.findall(r"\d{1,9}", text)[:3]]

    return numbers(version) < numbers(than)
