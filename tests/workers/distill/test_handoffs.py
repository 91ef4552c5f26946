"""What the receiver of each kind of tool output needs, and gets."""

import json
import re

import pytest

from pipeyard.workers.distill import distill, excerpt
from support import outputs

REF = "0123456789ab"


def short(text, **options):
    result = distill(text, ref=REF, **options)
    assert len(result) < len(text)
    return result


def records(result):
    return [item for item in json.loads(result) if isinstance(item, dict)]


def test_every_issue_keeps_its_number_title_and_state_before_any_link():
    text = outputs.issues(30)
    result = short(text)
    fields = ("number", "title", "state")
    assert [[item[name] for name in fields] for item in records(result)] == [
        [item[name] for name in fields] for item in json.loads(text)
    ]
    assert "https://" not in result


@pytest.mark.parametrize("count", [60, 3000])
@pytest.mark.parametrize("column", ["severity", "impact"])
def test_the_one_severe_finding_is_kept_with_its_text(count, column):
    found = outputs.findings(count, odd_one=count - 23)
    result = short(json.dumps(found).replace("severity", column), budget=2500)
    (severe,) = [item for item in records(result) if item.get(column) == "high"]
    assert severe["comment"].startswith(f"Finding {count - 23}:")
    assert severe["file"] == found[-23]["file"]


def test_the_one_severe_finding_is_kept_in_json_lines():
    lines = [json.dumps(finding) for finding in outputs.findings(300)]
    assert '"severity": "high", "comment": "Finding 37:' in short("\n".join(lines), budget=2000)


@pytest.mark.parametrize(
    ("opening", "form"),
    [
        ("", "- **{severity}** `{file}`: {comment}.\n"),
        ("| File | Severity | Text |\n|---|---|---|\n", "| {file} | {severity} | {comment} |\n"),
        ("", "### {line}. [{severity}] In {file}\n\n{comment}.\n\n"),
        ("", "### In {file}\n\nSeverity: {severity}\n\n{comment}.\n\n"),
    ],
)
def test_the_one_severe_finding_is_kept_in_markdown(opening, form):
    found = "".join(form.format(**finding) for finding in outputs.findings(60))
    assert "high" in short(f"# Review\n\nI read it all.\n\n## Findings\n\n{opening}{found}", budget=2000)


def test_a_rare_cell_is_kept_in_rows_without_names():
    rows = [[n, f"job {outputs.phrase(n)}", "stuck" if n == 150 else "done"] for n in range(300)]
    assert rows[150] in json.loads(short(json.dumps({"rows": rows}), budget=1500))["rows"]


@pytest.mark.parametrize("patches", [False, True])
@pytest.mark.parametrize("focus", ["", "error in the cache", "c17.py"])
def test_nothing_in_a_git_log_stands_under_another_commit(patches, focus):
    result = short(outputs.git_log(40, patches), focus=focus)
    commits = re.split(r"^commit (\w+)$", result, flags=re.MULTILINE)[1:]
    assert len(commits) >= 2 * (15 if focus else 40)
    for sha, shown in zip(commits[::2], commits[1::2], strict=True):
        assert f"Subject {int(sha, 16)}:" in shown
        assert set(re.findall(r"(?:Subject |Body |\bc|Author: A)(\d+)", shown)) == {str(int(sha, 16))}


def test_a_diff_gives_each_file_with_its_counts_and_then_code_before_comments():
    result = short(outputs.diff(22), budget=6000)
    for n in range(22):
        assert f"diff --git a/f{n}.py b/f{n}.py [+12 -3]\n" in result
        assert f"-    old('f{n}.py', 0)\n" in result
        assert f"+    new('f{n}.py', 0)\n" in result
    assert "# About" not in result


def test_counts_hold_for_lines_that_look_like_headers():
    body = "@@ -1,2 +1,2 @@\n--- a comment in SQL\n+++ counter\n" + " context\n" * 900
    assert "+++ b/q.sql" in short(f"--- a/q.sql\n+++ b/q.sql\n{body}")
    assert "--- a/q.sql [+1 -1]\n" in short(f"--- a/q.sql\n+++ b/q.sql\n{body}")


def test_a_search_names_every_file_and_its_markers_hold_no_line_numbers():
    text = outputs.grep(80)
    result = short(text)
    assert {line.split(":")[0] for line in text.splitlines()} == set(re.findall(r"src/\S+\.py", result))
    assert "[… line" not in result
    assert sum(line in text for line in result.splitlines()) >= 50


@pytest.mark.parametrize("budget", [600, 2000, 8000])
def test_the_counts_of_a_search_add_up(budget):
    text = outputs.grep(400)
    _, *lines = short(text, budget=budget).splitlines()
    markers = [line for line in lines if line.startswith("[…")]
    counts = [re.findall(r"\((\d+)\)", marker) or [marker.split()[1]] for marker in markers]
    assert len(lines) - len(markers) + sum(int(n) for some in counts for n in some) == text.count("\n")


@pytest.mark.parametrize(("heading", "match"), [("src/f{}.py", "{}:"), ("/app/f{}.py:", "  Line {}: ")])
def test_matches_under_the_names_of_their_files(heading, match):
    def file(n):
        return "\n".join(
            [heading.format(n), *(f"{match.format(k * 9)}wait({n}, {k})" for k in range(1, 20)), "\n"]
        )

    result = short("".join(map(file, range(60))), budget=4000)
    _, *files = re.split(r"f(\d+)\.py", result)
    assert files[::2] == list(map(str, range(60)))
    assert all(
        set(re.findall(r"wait\((\d+)", shown)) == {n}
        for n, shown in zip(files[::2], files[1::2], strict=True)
    )
    assert "[… line" not in result


def test_a_path_from_a_marker_brings_its_matches_back():
    text = outputs.grep(80)
    path, count = re.search(r"(src/\S+) \((\d+)\)", short(text, budget=4000)).groups()
    assert len(re.findall(rb"(?m)^\d+:", excerpt(text.encode(), search=path))) == int(count)


def test_a_list_of_files_gives_every_top_folder():
    result = short(outputs.paths(5000), budget=1500)
    assert "In all: 5000 paths." in result
    assert all(f"./{folder}/" in result for folder in outputs.WORDS[:4])


@pytest.mark.parametrize("numbered", [False, True])
def test_source_code_gives_its_outline(numbered):
    lines = outputs.python(14).splitlines()
    lines = [f"{n:6}\t{line}" for n, line in enumerate(lines, 1)] if numbered else lines
    definitions = [line for line in lines if re.search(r"class Kind|    def ", line)]
    result = short("\n".join(lines), budget=5500)
    assert len(definitions) == 84
    assert [line for line in result.splitlines() if re.search(r"class Kind|    def ", line)] == definitions
    assert result.count("not_a_definition") < 3  # It is in a docstring, and comes only with a whole class.


def test_a_definition_in_focus_comes_whole_under_its_class():
    text = outputs.python(60)
    body = re.search(r"    def queue_41.*?return value \+ 41\n", text, re.DOTALL)[0]
    result = short(text, budget=1500, focus="what does queue_41 do?")
    assert re.findall(r"class Kind\d+", result[: result.index(body)])[-1] == "class Kind41"


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("export async function load{n}(path: string): Promise<void> {{", "}"),
        ("const load{n} = async (path) => {{", "};"),
        ("func (s *Store) Load{n}(path string) error {{", "}"),
        ("pub(crate) fn load{n}(path: &str) -> Result<()> {{", "}"),
        ("    public static List<String> load{n}(String path) throws IOException {{", "    }"),
        ("static int load{n}(const char *path)\n{{", "}"),
        ("    public Task Load{n}(string path)\n    {{", "    }"),
    ],
)
def test_outlines_in_other_languages(opening, closing):
    body = "".join(
        f"        if (check(path, {k})) {{\n            step({k});\n        }}\n" for k in range(6)
    )
    text = "".join(f"{opening.format(n=n)}\n{body}{closing}\n\n" for n in range(30))
    assert re.findall(r"[lL]oad(\d+)", short(text, budget=3500)) == list(map(str, range(30)))


def test_a_snapshot_keeps_its_controls_with_their_references():
    result = short(outputs.snapshot(40))
    for n in range(40):
        assert f' - link "Product {n}" [ref=a{n}]:\n' in result
        assert f' - spinbutton "Amount of {n}" [ref=s{n}]\n - button "Buy {n}" [ref=b{n}]\n' in result
    assert "Page URL: https://shop.example/" in result
    assert result.count("```") == 2


@pytest.mark.parametrize("budget", [700, 2000, 8000])
@pytest.mark.parametrize("focus", ["", "step 3 of 41", "run 17"])
def test_a_report_stays_well_formed(budget, focus):
    result = short(outputs.report(90), budget=budget, focus=focus)
    _, *sections = re.split(r"^## Section (\d+)$", result, flags=re.MULTILINE)
    assert sections
    for number, shown in zip(sections[::2], sections[1::2], strict=True):
        # Not empty, and with nothing of another section.
        assert set(re.findall(r"(?:In|of|mend|for|in|run) (\d+)", shown)) == {number}
        assert re.findall(r"^\d(?=\. )", shown, re.MULTILINE) in ([], list("12345"))
        assert shown.count("```") in (0, 2)
        assert ("do this:" in shown) == ("1. Step" in shown)
        assert ("run:" in shown) == ("```" in shown)


def test_a_long_table_or_fence_in_a_report_is_cut_inside_its_frame():
    table = "| Name | Size |\n|---|---|\n" + "".join(f"| disk{n} | {n} |\n" for n in range(400))
    code = "```sh\n" + "".join(f"mount disk{n}\n" for n in range(400)) + "```\n"
    result = short(
        f"# Disks\n\n## Sizes\n\n{table}\n## Setup\n\n{code}", budget=900, focus="disk222", kind="prose"
    )
    assert re.search(
        r"\| Name \| Size \|\n\|---\|---\|\n.*\| disk222 .*```sh\n.*mount disk222\n.*```\n", result, re.DOTALL
    )


def test_a_report_too_long_to_parse_whole_is_searched_whole():
    text = outputs.report(900).replace("In 777 the", "In 777 a zebra and the", 1)
    result = short(text, budget=1500, focus="zebras")
    assert re.findall(r"## Section \d+", result[: result.index("a zebra")])[-1] == "## Section 777"


@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
def test_a_table_gives_its_header_its_count_and_the_rows_that_differ(delimiter):
    text = outputs.table(5000, odd_one=3137) + "5000,huge,paid,99999\n5001,last,paid,1\n"
    result = short(text.replace(",", delimiter), budget=1500).replace(delimiter, ",")
    assert "5002 rows" in result
    assert result.splitlines()[1] == "id,customer,status,amount"
    assert "-3137,refunded," in result
    assert "5000,huge,paid,99999" in result


def test_a_cell_with_line_breaks_is_one_row_and_stays_whole():
    rows = [f'{n},"first line of {n}\nsecond line of {n}",ok\n' for n in range(400)]
    result = short("id,note,status\n" + "".join(rows), budget=1200, focus="second line of 222")
    assert "400 rows" in result
    assert rows[222] in result
    assert result.count('"') % 2 == 0


def test_a_table_aligned_by_spaces():
    rows = [f"web-{n:<12}{'CrashLoopBackOff' if n == 211 else 'Running':20}{n}d\n" for n in range(400)]
    assert rows[211] in short(f"{'NAME':16}{'STATUS':20}AGE\n" + "".join(rows), budget=800)


def test_yaml_gives_names_first_and_says_whose_the_rare_value_is():
    result = short(outputs.yaml(60), budget=6000)
    assert len(re.findall("name: pod-", result)) == 60
    assert re.findall(r"pod-\d+", result[: result.index("Pending")])[-1] == "pod-37"


def test_the_rare_value_in_yaml_is_named_when_few_records_fit():
    result = short(outputs.yaml(600), budget=900)
    assert re.findall(r"pod-\d+", result[: result.index("Pending")])[-1] == "pod-37"


def test_a_linters_message_stands_under_its_own_file():
    warnings = "".join(
        f"  {k}:1  warning  Unused {word}  no-unused\n" for k, word in enumerate(outputs.WORDS)
    )
    error = "  99:7  error  Parsing failed  syntax\n"
    text = "".join(f"/app/src/f{n}.js\n{warnings}{error * (n == 13)}\n" for n in range(30))
    result = short(text, budget=900)
    assert re.findall(r"f\d+\.js", result[: result.index(error)])[-1] == "f13.js"


def test_a_line_of_several_files_stands_under_its_own():
    text = "".join(
        f"==> {n}.log <==\n" + "fine\n" * 99 + "error: no disk\n" * (n == 13) + "fine\n" * 99
        for n in range(30)
    )
    result = short(text, budget=600)
    assert re.findall(r"\d+\.log", result[: result.index("error")])[-1] == "13.log"


def test_badges_are_not_the_opening_of_a_readme():
    badges = "".join(
        f"[![Check {n}](https://ci.example/{n}.svg)](https://ci.example/{n})\n\n" for n in range(5)
    )
    result = short(f"# Yard\n\n{badges}Yard keeps servers warm.\n\n{outputs.report(20)}", budget=1000)
    assert "Yard keeps servers warm." in result
    assert "https" not in result


def test_a_control_without_a_name_comes_with_its_words():
    nameless = "  - button [ref=x1]:\n    - img [ref=x2]\n    - text: Pay now\n"
    result = short(
        outputs.snapshot(200).replace("main [ref=e1]:\n", f"main [ref=e1]:\n{nameless}"), budget=1500
    )
    assert " - button [ref=x1]:\n  - text: Pay now\n" in result


def test_a_question_in_chinese_finds_its_sentence():
    filler = "".join(
        f"第{n}天的会议讨论了仓库的日常安排。大家同意继续按照原来的计划工作。\n" for n in range(300)
    )
    answer = "这次故障的原因是数据库连接池耗尽。"
    assert answer in short(filler + answer + filler, budget=600, focus="为什么数据库会发生故障")


def test_an_answer_beside_the_words_of_the_question_is_kept_with_its_speaker():
    turns = "Ada: What will the new batteries cost us?\nBen: Let me see. Twelve euros apiece, I was told.\n"
    result = short(
        outputs.transcript(300) + turns + outputs.transcript(300), budget=1000, focus="battery costs"
    )
    assert re.search(r"\nBen: .*Twelve euros apiece", result)


def test_focus_may_take_the_whole_budget():
    wanted = [f"The zebra number {n} was seen by the river at dawn." for n in range(30)]
    text = "\n\n".join(
        f"{sentence}\n\n" + "Nothing else of note took place that day. " * 30 for sentence in wanted
    )
    result = short(text, budget=2500, focus="zebras")
    assert all(sentence in result for sentence in wanted)
