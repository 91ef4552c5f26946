import base64
import sys
from pathlib import Path

from pipeyard.workers.servers.clipboard import TERMINAL_KEY, osc52
from support import PIPEYARD
from support.lines import LineClient


def test_it_is_off_until_enabled_and_then_uses_the_native_utility(yard):
    copied = yard.folder / "copied"
    yard.write(yard.folder / "bin/xclip", f"#!/bin/sh\n/bin/cat > '{copied}'\n").chmod(0o755)
    yard.env |= {"PATH": f"{yard.folder / 'bin'}:{Path(PIPEYARD).parent}", "DISPLAY": ":none"}
    copy = ("tool", "clipboard", "clipboard_copy_file", "-a")
    assert "servers enable clipboard" in yard.fails(1, *copy, "path=note.txt")
    yard.ok("servers", "enable", "clipboard")
    yard.write("note.txt", "$(a note)\n")
    assert "with xclip" in yard.ok(*copy, "path=note.txt")
    (yard.project / "link").symlink_to(yard.write(yard.folder / "secret", "secret"))
    for path in ("link", "../secret"):
        assert "outside the allowed folders" in yard.fails(1, *copy, f"path={path}")
    assert copied.read_text() == "$(a note)\n"


def test_without_a_utility_it_needs_a_terminal(yard):
    program = [sys.executable, "-m", "pipeyard.workers.servers.clipboard"]
    client = LineClient(yard.start(yard.project, program=program, env={"PATH": str(yard.home)})).initialize()
    assert "no terminal" in client.failure("clipboard_copy", {"text": "hi"})

    def copy(text):
        return client.call("clipboard_copy", {"text": text}, **{TERMINAL_KEY: True})

    assert base64.b64decode(copy("x" * 75_000)["_meta"][TERMINAL_KEY]) == b"x" * 75_000
    assert "100,000 base64" in copy("x" * 75_001)["content"][0]["text"]
    assert copy("")["isError"]
    yard.write("binary", b"\0")
    for path, cause in [
        ("binary", "not a text file"),
        (".", "not a regular file"),
        ("absent", "Cannot read"),
    ]:
        assert cause in client.failure("clipboard_copy_file", {"path": path})


def test_only_base64_reaches_the_terminal():
    assert osc52("aGk=\x07\x1b[", in_tmux=False) == "\x1b]52;c;aGk=\x07"
    assert osc52("aGk=", in_tmux=True).endswith("\x1bPtmux;\x1b\x1b]52;c;aGk=\x07\x1b\\")
