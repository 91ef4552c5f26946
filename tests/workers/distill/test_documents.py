"""Diffs, prose and HTML."""

import re

from pipeyard.workers.distill import distill

REF = "0123456789ab"
FILLER = "The team went through the remaining questions once more and wrote down what it saw. "


def file_diff(name, count):
    old = "".join(f"-old {name} {n}\n" for n in range(count))
    new = "".join(f"+new {name} {n}\n" for n in range(count))
    return (
        f"diff --git a/{name} b/{name}\n--- a/{name}\n+++ b/{name}\n@@ -1,{count} +1,{count} @@\n{old}{new}"
    )


def test_a_diff_keeps_headers_and_both_sides_of_each_change():
    text = file_diff("Cargo.lock", 900) + file_diff("big.rs", 800) + file_diff("small.rs", 2)
    result = distill(text, ref=REF, budget=1500)
    assert file_diff("small.rs", 2).partition("+++ b/small.rs")[2] in result
    assert "diff --git a/Cargo.lock b/Cargo.lock [+900 -900]\n" in result
    assert "@@ -1,800 +1,800 @@\n-old big.rs 0\n" in result
    assert "+new big.rs 0\n" in result
    assert "+new Cargo.lock" not in result


def test_a_focused_change_comes_with_its_headers():
    text = "".join(file_diff(f"f{n}.py", 5) for n in range(300))
    result = distill(text, ref=REF, budget=900, focus="new f222.py 3")
    assert re.search(r"diff --git a/f222.py .*@@ -1,5 .*\+new f222.py 3\n", result, re.DOTALL)


def report():
    sections = "".join(f"## Part {n}\n\nPart {n} opens here. {FILLER * 12}\n\n" for n in range(20))
    return (
        f"# Storage review\n\n{sections}{FILLER * 9}Zebras were seen. {FILLER * 9}"
        f"\n\n## Conclusion\n\nMove the index to the new disks.\n\n## Appendix\n\n{FILLER * 90}\n"
    )


def test_prose_keeps_its_outline_and_conclusion():
    result = distill(report(), ref=REF, budget=3000)
    assert re.findall(r"^#+ [A-Z].*", result, re.MULTILINE) == [
        "# Storage review",
        *(f"## Part {n}" for n in range(20)),
        "## Conclusion",
        "## Appendix",
    ]
    assert "Move the index to the new disks." in result


def test_comments_in_code_are_not_headings():
    code = "```sh\n" + "# a comment\nls\n" * 400 + "```\n"
    text = f"# Guide\n\n{code}\n### Small print\n\n{FILLER * 50}"
    assert "\n### Small print\n" in distill(text, ref=REF, budget=700, kind="prose")


def test_focus_in_prose():
    assert "Zebras" not in distill(report(), ref=REF, budget=600)
    assert "Zebras were seen." in distill(report(), ref=REF, budget=600, focus="where is the zebra?")


def test_plain_prose_keeps_a_stated_conclusion():
    text = f"{FILLER}\n\n" * 200 + "In short, the cache\nwas to blame.\n\n" + f"{FILLER}\n\n" * 200
    assert "In short, the cache\nwas to blame.\n" in distill(text, ref=REF, budget=1000)


def test_html_keeps_text_and_marks_scripts():
    script = "var a = '<p>no</p>';\n" * 900
    text = (
        f"<!doctype html>\n<title>Guide</title>\n<script>\n{script}</script>\n<h2 id='a'><a>Set</a> up</h2>\n"
        '<p title="a>b">Fish &amp; <b>chips</b><!-- <p>hidden -->, 1 < 2</p>\n'
        "<table><tr><td>port</td> <td>80</td></tr></table>\n"
    )
    assert distill(text, ref=REF).split("\n")[1:] == [
        "# Guide",
        "[… lines 3-904]",
        "## Set up",
        "Fish & chips, 1 < 2",
        "port | 80",
        "",
    ]


def test_html_omissions_give_source_lines():
    paragraphs = [f"<p>{FILLER}</p>\n"] * 400
    paragraphs[200] = "<p>Zebras were seen.</p>\n"
    result = distill("<html>\n" + "".join(paragraphs), ref=REF, budget=600, focus="zebras")
    line, between = re.search(r"-(\d+)\]\n(.*)Zebras were seen", result, re.DOTALL).groups()
    assert int(line) + between.count("\n") == 201
