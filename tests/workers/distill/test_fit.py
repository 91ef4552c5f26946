"""The options, and telling the kinds apart."""

import pytest

from pipeyard.workers.distill import DEFAULT_BUDGET, MIN_BUDGET, distill
from pipeyard.workers.distill.detect import detect

REF = "0123456789ab"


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
        ({"kind": "yaml"}, "kind must be one of auto, log, json, diff, html, prose, code, .*, not 'yaml'"),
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
        ("src/a.py:3: error: Name 'x' is not defined\n" * 20, "log"),
        ("2026-03-01 10:00:00,123 INFO started\n" * 20, "log"),
        ("    def test_a():\n>       assert f(1)\nE       assert 0\n" * 20, "log"),
        ("src/a.py-2-before\nsrc/a.py:3:x = 1\nsrc/a.py-4-after\n--\n" * 20, "matches"),
        ("GENERAL PUBLIC TERMS\n\n" + f"{SENTENCE}\n\n" * 20, "prose"),
        ("1a2b3c4 Mend the cache\n" * 20, "diff"),
        ("app\n" + "├── lib\n│   └── a.py\n" * 20, "tree"),
        ("<suite>\n" + '  <case name="a"/>\n' * 30, "tree"),
        ('uid=1_0 RootWebArea "Shop"\n' + '  uid=1_1 button "Buy"\n' * 20, "snapshot"),
        (f"Ada: Well, yes. {SENTENCE}\nBen: Well, no. {SENTENCE}\n" * 20, "prose"),
        (
            "# Use\n\n## Load\n\n```py\n" + "def f(x):\n    return g(x)\n" * 20 + "```\n\n## End\n\nDone.\n",
            "prose",
        ),
        ("今天的会议讨论了仓库的日常安排。大家同意继续按照原来的计划工作。\n" * 20, "prose"),
    ],
)
def test_detection(text, kind):
    assert detect(text) == kind
