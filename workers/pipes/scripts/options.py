"""Parses the arguments of the commands that we add to the shell."""

from argparse import ArgumentParser
from typing import Any, NoReturn

from ....bus.errors import INVALID_ARGUMENT, Fault


class Options(ArgumentParser):
    """Raises Fault where argparse would print and exit."""

    def __init__(self, name: str) -> None:
        super().__init__(name, add_help=False, allow_abbrev=False)

    def add(self, *flags: str, **settings: Any) -> "Options":
        self.add_argument(*flags, **settings)
        return self

    def error(self, message: str) -> NoReturn:
        usage = " ".join(self.format_usage().split()[1:])
        raise Fault(INVALID_ARGUMENT, f"{message[:1].upper()}{message[1:]}. Usage: {usage}")
