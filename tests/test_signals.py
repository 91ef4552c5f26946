"""Tests signal only what they have identified."""

import os
import re

import pytest

from support import ROOT

# An orphan's parent is a stranger, psutil takes None for ourselves, and a name may be anyone's.
GUESSES = (
    r"(\.parent\(\)|psutil\.Process\(.*\))\.(kill|terminate|suspend|send_signal)\(|\b(pkil[l]|killal[l])\b"
)


def test_no_test_signals_a_process_that_it_has_only_guessed():
    lines = (
        (path.name, line) for path in (ROOT / "tests").rglob("*.py") for line in path.read_text().splitlines()
    )
    assert [(name, line) for name, line in lines if re.search(GUESSES, line)] == []


def test_a_yard_gives_out_no_process_but_its_own(yard):
    for pid in (None, 0, os.getpid()):
        with pytest.raises(AssertionError):
            yard.process(pid)
