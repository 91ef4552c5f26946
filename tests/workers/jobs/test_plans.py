"""Plans as people type them."""

import re

import pytest

from pipeyard.bus.errors import Fault
from pipeyard.workers.jobs.plan_file import PlanFile
from pipeyard.workers.jobs.rules.prompts import verdict_in
from pipeyard.workers.jobs.steps.site import slug
from support import ROOT

PLAN = '''agent = "claude"
model = "opus"
check = "npm test"

[tasks.money]
prompt = """
Add helpers.
needs = "nothing"
[tasks.report]
"""

[tasks.report]
prompt = "Add the report."
needs = ["money"]
'''


@pytest.fixture
def read(tmp_path):
    def read(text, name="plan.toml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return PlanFile(str(tmp_path / name)).plan

    return read


@pytest.mark.parametrize(
    "saved",
    [
        PLAN.replace("\n", "\r\n").encode(),
        PLAN.encode("utf-8-sig"),
        PLAN.encode("utf-16"),
        PLAN.strip().encode(),
    ],
    ids=["CRLF", "BOM", "UTF-16", "no last newline"],
)
def test_however_it_is_saved_it_is_the_same_plan(read, saved):
    assert read(saved, "plan.txt") == read(PLAN)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('chek = "true"', r":15: tasks.report.chek: Unknown key. Did you mean 'check'\?"),
        ('depends_on = ["money"]', "15: .* Did you mean 'needs'"),
        ("parallel = 2", ":15: .* stands above the first"),
        ("max_time = 90m", r':15: not valid TOML.* as in max_time = "90m"'),
        ('max_time = "soon"', ":15: tasks.report.max_time: Expected a time"),
        ('max_time = "0s"', ":15: .* Expected a time"),
        ("check = “true”", ":15: .* straight quotes"),
        ("```", ":15: .* backticks"),
        ('check =\xa0"true"', ":15: .* no-break space"),
        ('protect = ["my\xa0tests/**"]', ":15: .* no-break space"),
        ("attempts = 0", ":15: .* from 1"),
        ('token_budget = "500k"', ":15: .* whole number of tokens"),
        ('sandbox = "read-only"', ':15: .* "auto", "workspace" or "off"'),
        ('check = ["a", "b"]', ":15: .* one shell command"),
        ('protect = ["../x"]', ":15: .* from the repository's root"),
        ('protect = ["*.{js,ts}"]', ":15: .* no pattern but"),
        ('setup = "a\\u0000b"', ":15: .* no text"),
        ('review = "Be strict."', ":15: .* Name one with `reviewer`"),
        ('expect = "answer"\ncheck = "true"', ":16: .* no commit to judge"),
        ('on = "big"', ":15: .* names a machine"),
        ("[tasks.empty]", ":15: tasks.empty: A task needs a prompt"),
        ('[tasks.v1.2]\nprompt = "x"', ":15: .* needs quotes"),
        ('[task.more]\nprompt = "x"', ":15: task: Unknown key. Did you mean 'tasks'"),
        ('[tasks."a\\nb"]\nprompt = "x"', "printable characters"),
        (
            '[tasks.x]\nprompt = "x"\nneeds = "mony"',
            ":17: tasks.x.needs: There is no task 'mony'. Did you mean 'money'",
        ),
        ('[tasks.x]\nprompt = "x"\nneeds = "x"', ":17: .* cycle: x -> x"),
        ('[tasks.money]\nprompt = "again"', ":15: not valid TOML. Cannot declare"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, line, said):
    with pytest.raises(Fault, match=said) as raised:
        read(PLAN + line + "\n")
    assert raised.value.exit_code == 2


@pytest.mark.parametrize("text", ["", 'agent = "pi"', '[[tasks]]\nprompt = "x"'])
def test_a_plan_with_no_table_of_tasks_says_what_it_needs(read, text):
    with pytest.raises(Fault, match=r"needs a table \[tasks.NAME\]"):
        read(text)


def test_a_cycle_is_named_in_the_order_of_its_needs():
    tasks = {name: {"prompt": "x", "needs": [need]} for name, need in ("ab", "bc", "ca")}
    with pytest.raises(Fault, match="a -> b -> c -> a"):
        PlanFile({"tasks": tasks})


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("90m", 5400), ("1h 30m", 5400), ("2 Hours", 7200), ("45 min", 2700), (30, 30), ("none", None)],
)
def test_times(given, seconds):
    assert PlanFile({"max_time": given, "tasks": {"a": {"prompt": "x"}}}).plan.tasks["a"].max_time == seconds


def test_a_task_takes_the_plans_settings_but_not_its_budget_nor_another_agents_model(read):
    plan = read(f'token_budget = 9\n{PLAN}agent = "codex"\n')
    assert [(task.model, task.commands.check, task.token_budget) for task in plan.tasks.values()] == [
        ("opus", "npm test", None),
        (None, "npm test", None),
    ]


def test_ten_thousand_tasks_are_taken_and_one_more_is_not(read):
    text = "".join(f'[tasks.t{n}]\nprompt = "x"\nneeds = {[f"t{n - 1}"] * bool(n)}\n' for n in range(10_000))
    assert read(text).order[::9999] == ("t0", "t9999")
    with pytest.raises(Fault, match="10,001 tasks"):
        read(f"{text}[tasks.more]")


@pytest.mark.parametrize("page", ["reference/jobs.md", "guides/overnight.md"])
def test_the_manuals_plans_are_good(read, page):
    (text,) = re.findall(r"```toml\n(.*?)```", (ROOT / "doc" / page).read_text(), re.DOTALL)
    assert len(read(text).tasks) == 2


def test_names_that_differ_keep_apart_in_branches_and_sessions():
    names = ["a", "A", "a b", "a-b", "a.review", "-a", "..", "é", "x" * 99, "x" * 100, "@{", "a.lock"]
    assert len(set(map(slug, names))) == len(names)
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,23}", slug(name)) for name in names)


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        ("Fine.\nACCEPT", "accept"),
        ("Fine.\r\n\r\n**Accept**.\r\n", "accept"),
        ("## `reject`", "reject"),
        ("ACCEPT\nBut then again", None),
        ("I cannot ACCEPT", None),
        ("ACCEPT or REJECT", None),
        ("ACCEPT?", None),
        ("~~ACCEPT~~", None),
        ("> ACCEPT", None),
        ("", None),
    ],
)
def test_only_the_word_alone_on_the_last_line_is_a_verdict(answer, verdict):
    assert verdict_in(answer) == verdict


def test_a_plan_in_json_may_have_its_ending_in_capitals(tmp_path):
    (file := tmp_path / "PLAN.JSON").write_text('{"tasks": {"a": {"prompt": "x"}}}')
    assert list(PlanFile(str(file)).plan.tasks) == ["a"]
