"""The front runs the commands of many callers at once, each in a thread."""

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

from typer import Option

from pipeyard.adapters.cli.command import command


def test_commands_that_run_at_once_each_get_their_own_arguments():
    @command(resident=True)
    def echo(first: Annotated[str, Option("--first")] = "", second: Annotated[str, Option("--second")] = ""):
        return first, second

    def run(word):
        return echo.run(None, "echo", "", ["--first", word, "--second", word])

    words, interval = [str(number) for number in range(5000)], sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as threads:
            assert list(threads.map(run, words)) == [(word, word) for word in words]
    finally:
        sys.setswitchinterval(interval)
