"""Every command of the README and the tutorial, as the page has it, must print what the page shows.

In what a page shows, `...` stands for any text, or for any lines if it is alone on its line. The width of
columns does not count. Where a command cannot run here as it stands, INSTEAD or `clone` says what does.
"""

import re
import runpy
import shutil
import signal
import subprocess
import sys
import urllib.request

import pytest

from support import ROOT, wait_for

INSTEAD = {
    # This would download the dependencies. test_packaging.py and .ci/checks install the package.
    "pipx install .": "pipeyard --version",
    # There is no browser.
    "pipeyard ui": "exec pipeyard ui --no-browser",
}
# The tutorial tells its reader to repeat this until the agent has asked.
REPEATED = "pipeyard approvals"
# What differs from run to run. A later command gets the ID that was printed in place of the page's.
IDS = [r"as_[0-9a-f]{32}", r"\b[0-9a-f]{12}\b", r"\b[0-9a-f]{6}-\d+a?\b"]
TIMES = [r"\d\d-\d\d \d\d:\d\d:\d\d", r"(?:\d{4}-\d\d-\d\d )?\b\d\d:\d\d\b", r"\b[\d.,]+ (?:ms|s|min)\b"]


def steps(page):
    """Each command with the output that is shown for it. An `sh` block shows none, so any will do."""
    for language, block in re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL):
        assert language in ("sh", "console"), f"Nothing runs this block:\n{block}"
        if language == "sh":
            yield from ((line, "...") for line in block.splitlines())
        else:
            assert block.startswith("$ "), block
            yield from (step.partition("\n")[::2] for step in re.split(r"^\$ ", block, flags=re.M)[1:])


def squeezed(text):
    return "".join(" ".join(line.split()) + "\n" for line in text.splitlines())


def compare(shown, printed):
    """The printed IDs by the page's, or None if the output is not what the page shows."""
    pattern, ids = "", []
    for part in re.split(rf"(?m)(^\.\.\.\n|\.\.\.|{'|'.join(IDS + TIMES)})", squeezed(shown)):
        varying = next((kind for kind in IDS + TIMES if re.fullmatch(kind, part)), None)
        if varying in IDS:
            pattern += f"({varying})"
            ids.append(part)
        else:
            pattern += varying or {"...\n": r"(?:.*\n)*?", "...": ".*"}.get(part) or re.escape(part)
    match = re.fullmatch(pattern, squeezed(printed))
    return match and dict(zip(ids, match.groups(), strict=True))


class Reader:
    """Someone at a shell, who types what a page says."""

    def __init__(self, yard):
        self.yard, self.folder, self.ids = yard, yard.project, {}

    def follow(self, page):
        followed = 0
        for command, shown in steps(page):
            for written, typed in (INSTEAD | self.ids).items():
                command = command.replace(written, typed)
            if command == REPEATED:
                wait_for(lambda: self.yard.json("approvals"), 60, "the agent to ask")
            printed = self.open_dashboard(command) if "pipeyard ui" in command else self.type(command)
            ids = compare(shown, printed)
            assert ids is not None, f"$ {command}\n{printed}\nThe page shows:\n{shown}"
            self.ids |= ids
            followed += 1
        return followed

    def shell(self, script):
        streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        return self.yard.start("-eo", "pipefail", "-c", script, program=["bash"], cwd=self.folder, **streams)

    def type(self, command):
        where = self.yard.folder / "cwd"
        shell = self.shell(f"{command}\nstatus=$?; printf %s \"$PWD\" > '{where}'; exit $status")
        printed = shell.communicate(timeout=300)[0].decode()
        assert shell.returncode == 0, f"$ {command}\n{printed}"
        self.folder = where.read_text()
        return printed

    def open_dashboard(self, command):
        server = self.shell(command)
        address = server.stdout.readline().decode()
        with urllib.request.urlopen(address.strip(), timeout=60) as page:
            assert b"<title>Pipeyard" in page.read()
        server.send_signal(signal.SIGINT)
        return address + server.communicate(timeout=60)[0].decode()


@pytest.fixture
def clone(yard):
    """The pages begin in a clone. This one is set up already, and has one test in place of the suite."""
    shutil.copytree(ROOT / "examples", yard.project / "examples")
    yard.write(yard.home / ".gitconfig", "[user]\nname = reader\nemail = reader@example.com\n")
    yard.write("ops/setup", "#!/bin/sh\n").chmod(0o755)
    (yard.project / ".venv").symlink_to(sys.prefix)
    for script in ("ops/demo", "ops/test"):
        shutil.copy(ROOT / script, yard.project / script)
    yard.write("tests/test_one.py", "def test_it_imports():\n    import pipeyard\n")
    return yard


def test_the_tutorial(clone):
    page = ROOT / "doc/guides/tutorial.md"
    assert Reader(clone).follow(page) == page.read_text().count("\n$ ")


def test_the_readme(clone):
    assert Reader(clone).follow(ROOT / "README.md") >= 5


@pytest.mark.parametrize("printed", ["a 1\nc\n", "a 1\nb\nc\nd\n", "x 1\nb\n", ""])
def test_other_output_than_a_page_shows_is_noticed(printed):
    assert compare("a ...\n...\nb\n", "a   1\nx\ny\nb\n") == {}
    assert compare("a ...\n...\nb\n", printed) is None


def test_the_reference_of_commands_is_current():
    script = ROOT / "ops/cli_reference.py"
    assert runpy.run_path(script)["page"]() == (ROOT / "doc/reference/cli.md").read_text(), f"Run {script}."
