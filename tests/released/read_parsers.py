"""Prints the flags of each command, out of its parser. Only the released code can run this."""

import argparse
import json

from pipeyard.adapters.cli import main

GROUPS = {
    "pi": "list read send stop bash create delete restore release reset serve install",
    "fifo": "put get ls",
    "aliases": "install remove",
}
found = {"hook": {"--config": True, "--timeout": True}}  # it has no parser


class Seen(Exception):
    pass


def note(parser, _words):
    """For each flag, its spellings and whether it takes a value."""
    flags = (action for action in parser._actions if action.option_strings and action.dest != "help")
    found[parser.prog.removeprefix("pipeyard ")] = {" ".join(f.option_strings): f.nargs != 0 for f in flags}
    raise Seen


argparse.ArgumentParser.parse_intermixed_args = note
for name in (name for area in main.COMMANDS.values() for name in area if name != "hook"):
    for words in [[name, sub] for sub in GROUPS[name].split()] if name in GROUPS else [[name]]:
        try:
            main._dispatch(words)
        except Seen:
            continue
print(json.dumps(found))
