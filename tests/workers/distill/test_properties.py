"""What holds for every kind of text, at any budget and with any focus."""

import json
import re
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeyard.workers.distill import KINDS, MIN_BUDGET, distill, excerpt
from pipeyard.workers.distill.detect import detect
from support import outputs

REF = "0123456789ab"
FRAGMENTS = [
    *(
        "\n",
        "\n\n",
        "\r\n",
        "\r",
        " ",
        "    ",
        "\0",
        "\ufeff",
        "\udcff",
        "\u2028",
        "İ",
        "\x1b[31m",
        "x" * 150,
    ),
    *("error: boom", "FAILED a_test", "--- PASS: T", "# Title", "```", "===", "It ends. ", "needle", "好。"),
    *("diff --git a b\n", "--- a\n+++ b\n", "@@ -1 +1 @@\n", "+a", "-b", "{", "[", '"', "commit 1234567\n"),
    *("<p>", "<h2>", "</p>", "<script>", "<!--", "<", "&amp;", "&#0;", "2026-01-01T00:00:00.000Z "),
    *(
        "1. ",
        "- ",
        "> ",
        "Do this:",
        "Ada: ",
        "|a|b|\n|-|-|\n",
        "def f(",
        '"""',
        "a/b.py:1:",
        "a,b",
        "- link [ref=e1]",
    ),
]
budgets = st.integers(MIN_BUDGET, 3000)
focuses = st.sampled_from(["", "needle", "(", "cache lease 7", "queue_3", "f2.py"])
quick = settings(derandomize=True, deadline=None, max_examples=25, database=None)
runs = st.tuples(st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=6), st.integers(1, 100))
texts = st.lists(runs, min_size=1, max_size=6).map(lambda runs: "".join("".join(a) * n for a, n in runs))
MARKER = re.compile(r"\[… lines? (\d+)(?:-(\d+))?(?:: [^\]]+)?\]")


@pytest.mark.parametrize("kind", KINDS)
@quick
@given(texts, st.integers(MIN_BUDGET, 1200), focuses)
def test_any_text_fits_and_says_once_how_to_get_the_rest(kind, text, budget, focus):
    text += "\nend" * (budget // 4 + 1)
    result = distill(text, ref=REF, budget=budget, focus=focus, kind=kind)
    assert len(result) <= budget
    assert result.endswith("\n")
    assert result.count(f"pipeyard expand {REF}") == result.count("pipe_expand") == 1
    assert distill(result, ref=REF, budget=budget) == result


def numbered(result, text):
    """The line of the original that each shown line is, going by the markers. Fails if one is not there."""
    lines = text.splitlines()
    number, shown = 1, []
    for line in result.splitlines()[1:]:
        if gap := MARKER.fullmatch(line):
            assert int(gap[1]) == number
            number = int(gap[2] or gap[1])
            assert (
                excerpt(text.encode(), lines=f"{gap[1]}-{number}").decode().splitlines()
                == lines[int(gap[1]) - 1 : number]
            )
        else:
            parts = re.split(rf"\[… part of line {number}\]|\[…\] ?", line)
            assert re.fullmatch(".+".join(map(re.escape, parts)), lines[number - 1])
            shown.append(number)
        number += 1
    assert number == len(lines) + 1
    return shown


def depth(line):
    return len(line) - len(line.lstrip()) + line.lstrip().startswith("- ") / 2


def indented_under(lines, at):
    if not lines[at].strip() or lines[at].endswith(('"""', "not_a_definition():")):
        return None
    above = (n for n in reversed(range(at)) if lines[n].strip() and "not_a_definition" not in lines[n])
    return next((n for n in above if depth(lines[n]) < depth(lines[at])), None)


def section_of(lines, at):
    pattern = "# Review" if lines[at].startswith("## ") else "## |# Review"
    return next((n for n in reversed(range(at)) if re.match(pattern, lines[n])), None) if lines[at] else None


HEADINGS = {
    "log": indented_under,
    "code": indented_under,
    "tree": indented_under,
    "prose": section_of,
    "table": lambda *_: 0,
}


@pytest.mark.parametrize("kind", HEADINGS)
@quick
@given(st.integers(0, 6), budgets, focuses)
def test_every_line_is_marked_or_shown_under_its_own_heading(kind, size, budget, focus):
    text = outputs.BY_KIND[kind](size + {"table": 200, "log": 80, "tree": 30}.get(kind, 6))
    lines = text.splitlines()
    shown = {number - 1 for number in numbered(distill(text, ref=REF, budget=budget, focus=focus), text)}
    assert shown
    assert {HEADINGS[kind](lines, at) for at in shown} <= {*shown, None}


@quick
@given(st.integers(3, 30), budgets, focuses)
def test_every_change_is_marked_or_shown_under_its_own_hunk_and_file(size, budget, focus):
    text = outputs.diff(size)
    lines = text.splitlines()
    file = hunk = None
    accounted = []
    for line in distill(text, ref=REF, budget=budget, focus=focus).splitlines()[1:]:
        if gap := MARKER.fullmatch(line):
            accounted += lines[int(gap[1]) - 1 : int(gap[2] or gap[1])]
            continue
        accounted.append(line.removesuffix(" [+12 -3]"))
        if line.startswith("diff "):
            file, hunk = line.split()[2][2:], None
        elif line.startswith("@@"):
            hunk = re.search(r"part_(\d+)", line)[1]
        elif "'" in line:
            assert f"{file!r}, {hunk}" in line
    telling = re.compile(r"diff |@@|[-+] ").match
    assert list(filter(telling, accounted)) == list(filter(telling, lines))


@quick
@given(st.integers(10, 40), budgets, focuses)
def test_every_control_is_marked_or_shown_inside_its_landmark(size, budget, focus):
    text = outputs.snapshot(size)
    result = distill(text, ref=REF, budget=budget, focus=focus)
    restored = MARKER.sub(
        lambda gap: excerpt(text.encode(), lines=f"{gap[1]}-{gap[2] or gap[1]}").decode(), result
    )
    assert re.findall(r"ref=[abs]\d+", restored) == re.findall(r"ref=[abs]\d+", text)
    assert result.index("- main") < result.index("\n - ")
    assert result.count("```") == 2


@pytest.mark.parametrize("kind", ["matches", "paths"])
@quick
@given(st.integers(120, 300), budgets, focuses)
def test_a_listing_shows_only_lines_of_the_original(kind, size, budget, focus):
    text = outputs.BY_KIND[kind](size)
    _, *lines = distill(text, ref=REF, budget=budget, focus=focus).splitlines()
    assert {line for line in lines if not line.startswith("[…")} <= set(text.splitlines())
    assert any(line.startswith("[…") for line in lines)


@quick
@given(st.integers(40, 90), budgets, focuses)
def test_every_sentence_of_a_page_stands_under_its_own_heading(size, budget, focus):
    result = distill(outputs.html(size), ref=REF, budget=budget, focus=focus)
    numbers = re.findall(r"^(?:## Part|In) (\d+)", result, re.MULTILINE)
    assert numbers
    assert numbers[::2] == numbers[1::2]


@quick
@given(st.integers(3, 12), budgets, focuses)
def test_every_value_in_json_is_at_its_own_pointer(size, budget, focus):
    text = outputs.issues(size)

    def check(shown, pointer):
        original = json.loads(excerpt(text.encode(), pointer=pointer))
        if isinstance(shown, dict):
            assert len(shown) - ("…" in shown) + int(shown.get("…", 0)) == len(original)
            for key in shown.keys() - {"…"}:
                check(shown[key], f"{pointer}/{key}")
        elif isinstance(shown, list):
            position = 0
            for item in shown:
                if isinstance(item, dict):
                    check(item, f"{pointer}/{position}")
                    position += 1
                else:
                    first, last = re.match(r"\[… /(\d+)(?: to (\d+))?", item).groups()
                    assert int(first) == position
                    position = int(last or first) + 1
            assert position == len(original)
        elif shown != original:
            assert re.fullmatch(".+".join(map(re.escape, shown.split("[…]"))), original)

    check(json.loads(distill(text, ref=REF, budget=budget, focus=focus))[:-1], "")


@pytest.mark.parametrize("kind", outputs.BY_KIND)
def test_line_endings_and_a_bom_change_nothing(kind):
    text = outputs.BY_KIND[kind](120 if kind in ("table", "paths") else 40)
    assert kind == "json" or detect(text) == kind
    saved = "\ufeff" + text.replace("\n", "\r\n")
    assert distill(saved, ref=REF, budget=1500) == distill(text, ref=REF, budget=1500)


def test_small_objects_take_a_few_times_their_size_in_memory():
    text = outputs.small_objects(60_000)
    tracemalloc.start()
    distill(text, ref=REF, budget=1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * len(text)
