"""What holds for every kind of text."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeyard.workers.lib.distill import DEFAULT_BUDGET, KINDS, MIN_BUDGET, distill
from pipeyard.workers.lib.distill.detect import detect

REF = "0123456789ab"
FRAGMENTS = [
    *("\n", "\n\n", "\r\n", "\r", " ", "\0", "\ufeff", "\udcff", "\u2028", "İ", "\x1b[31m", "x" * 150),
    *("error: boom", "FAILED a_test", "--- PASS: T", "# Title", "```", "===", "It ends. ", "needle"),
    *("diff --git a b\n", "--- a\n+++ b\n", "@@ -1 +1 @@\n", "+a", "-b", "{", "[", '"'),
    *("<p>", "<h2>", "</p>", "<script>", "<!--", "<", "&amp;", "&#0;", "2026-01-01T00:00:00.000Z "),
]


def texts(fragments):
    runs = st.tuples(st.lists(st.sampled_from(fragments), min_size=1, max_size=6), st.integers(1, 150))
    return st.lists(runs, min_size=1, max_size=6).map(lambda runs: "".join("".join(a) * n for a, n in runs))


@pytest.mark.parametrize("kind", KINDS)
@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(texts(FRAGMENTS), st.integers(MIN_BUDGET, 1200), st.sampled_from(["", "needle", "("]))
def test_any_text_fits_and_says_once_how_to_get_the_rest(kind, text, budget, focus):
    result = distill(text, ref=REF, budget=budget, focus=focus, kind=kind)
    if len(text) <= budget:
        assert result == text
    else:
        assert len(result) <= budget
        assert result.endswith("\n")
        assert result.count(f"pipeyard expand {REF}") == result.count("pipe_expand") == 1
        assert distill(result, ref=REF, budget=budget) == result


@pytest.mark.parametrize("kind", ["log", "diff", "prose"])
@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(texts([part for part in FRAGMENTS if not re.search("[\r\x1b\ufeff]|Z ", part)]))
def test_every_line_is_shown_or_marked_in_order(kind, text):
    text = "start\n" * 150 + text
    lines = text.removesuffix("\n").split("\n")
    shown = distill(text, ref=REF, budget=700, kind=kind).split("\n")[1:-1]
    number = 1
    for line in shown:
        if gap := re.fullmatch(r"\[… lines? (\d+)(?:-(\d+))?\]", line):
            assert int(gap[1]) == number
            number = int(gap[2] or gap[1])
        else:
            parts = line.split(f"[… part of line {number}]")
            assert re.fullmatch(".+".join(map(re.escape, parts)), lines[number - 1])
        number += 1
    assert number == len(lines) + 1


def test_text_at_the_budget_is_untouched():
    text = "\ufeff\x1b[31m\r\n\udcff".ljust(DEFAULT_BUDGET, "x")
    assert distill(text, ref=REF) == text
    assert "pipe_expand" in distill(text + "x", ref=REF)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": MIN_BUDGET - 1}, "budget must be a whole number of at least 500"),
        ({"budget": "8000"}, "budget must be"),
        ({"budget": True}, "budget must be"),
        ({"kind": "yaml"}, "kind must be one of auto, log, json, diff, html, prose, not 'yaml'"),
        ({"focus": 3}, "focus must be a string"),
    ],
)
def test_bad_options_are_refused_even_for_short_text(options, message):
    with pytest.raises(ValueError, match=message):
        distill("short", ref=REF, **options)


SENTENCE = "The committee met again and went through the remaining questions with some care."


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("diff --git a/x b/x\n--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b\n", "diff"),
        ("building\n" * 50 + "--- a\n+++ b\n@@ -1 +1 @@\n-a\n+b\n", "log"),
        ("<!DOCTYPE html>\n<p>Hello</p>", "html"),
        (f"{SENTENCE}\n\n" * 20, "prose"),
        (f'<p align="center">logo</p>\n\n# One\n\n{SENTENCE}\n\n## Two\n\n{SENTENCE}\n', "prose"),
        ("# Options\n\n| `-a` | 1 |\n\n## More\n\n| `-b` | 2 |\n", "prose"),
        ("# example.com/store\nwal.go:4:9: undefined: sync\n" * 20, "log"),
        (f"12:00:01 INFO {SENTENCE}\n" * 20, "log"),
        ('{"level": "info"}\n' * 20, "log"),
    ],
)
def test_detection(text, kind):
    assert detect(text) == kind
