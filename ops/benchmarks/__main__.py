"""Runs the benchmarks that are named, or all, and prints a Markdown table."""

import os
import platform
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from support import Yard


def main() -> int:
    known = sorted(
        path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef run(" in path.read_text()
    )
    if unknown := set(sys.argv[1:]) - set(known):
        print(f"There is no benchmark {', '.join(unknown)}. There are: {', '.join(known)}.", file=sys.stderr)
        return 2
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, {platform.system()}, Python {platform.python_version()}\n"
    )
    print("| Measure | Figures |\n|---|---|", flush=True)
    for name in sys.argv[1:] or known:
        with tempfile.TemporaryDirectory(prefix="bench-") as folder:
            yard = Yard(folder)
            try:
                for row in import_module(f".{name}", __package__).run(yard):
                    print(f"| {row.measure} | {row.figures} |", flush=True)
            finally:
                yard.close()
    return 0


sys.exit(main())
