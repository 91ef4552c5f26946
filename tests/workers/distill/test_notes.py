# ruff: noqa: RUF001
"""What an agent who carries on the work gets of a note, a review or a transcript."""

import json
import re

import pytest

from pipeyard.workers.distill import distill
from pipeyard.workers.distill.formats.cues import Cue, cues
from support import outputs

REF = "0123456789ab"
BUDGETS = [500, 700, 1000, 1500, 2500, 4000, 8000]
GENERAL_TASKS = [
    "Pick this up where it was left.",
    "Fix whatever this review leaves open.",
    "Continúa con el trabajo pendiente.",
    "Mach bitte hier weiter.",
    "请继续完成剩下的工作。",
    "続きをお願いします。",
]


def short(text, budget=8000, **options):
    result = distill(text, ref=REF, budget=budget, **options)
    assert len(result) <= budget < len(text)
    return result


def chores(count, start=0):
    return "".join(
        f"- Moved the {outputs.phrase(n, 7)} to `part{n}.py`.\n" for n in range(start, start + count)
    )


def background(count, start=0):
    return "".join(
        f"## Area {n}\n\nThe {outputs.phrase(n, 9)} was read. A follow-up {outputs.phrase(-n, 9)} came.\n\n"
        for n in range(start, start + count)
    )


LEFT = [f"Wire the {word} exporter to the ledger." for word in ("euro", "yen", "peso", "rand", "lira")]
NOTE = (
    f"# Billing handoff\n\nBilling moves to a new provider.\n\n## Work completed\n\n{chores(150)}\n"
    "## Deploying\n\n```sh\n./deploy.sh production\n```\n\nThe script takes ten minutes. "
    "As things stand, deployment is not approved.\n\n"
    f"## What is left\n\n{''.join(f'- {item}' + chr(10) for item in LEFT)}\n"
    f"## Git\n\nThe log is tidy. The branch is `billing/rest`.\n\n{background(50)}"
)


@pytest.mark.parametrize("budget", [1500, 8000])
def test_what_is_left_forbidden_and_current_comes_before_finished_work(budget):
    result = short(NOTE, budget)
    assert all(needed in result for needed in (*LEFT, "deployment is not approved", "`billing/rest`"))
    assert result.count("- Moved the") < 10


@pytest.mark.parametrize("task", GENERAL_TASKS)
@pytest.mark.parametrize("option", ["task", "focus"])
def test_a_task_that_says_nothing_specific_changes_nothing(option, task):
    assert short(NOTE, 2000, **{option: task}) == short(NOTE, 2000)


def test_a_task_that_says_nothing_specific_changes_nothing_in_a_log():
    log = "".join(f"INFO picked up work item {n}\n" if n % 50 else "INFO idle\n" for n in range(2000))
    assert short(log, task="Pick up the work.") == short(log)


def test_a_specific_task_adds_its_subject_and_displaces_nothing_that_is_open():
    assert "part77.py" not in short(NOTE, 2000)
    result = short(NOTE, 2000, task="Check part77.py")
    assert all(needed in result for needed in (*LEFT, "deployment is not approved", "part77.py"))


def test_a_task_that_matches_much_leaves_a_review_its_open_items():
    items = [f"The {word} handler trusts its caller." for word in "ABCDEFGH"]
    zebras = "".join(f"- The zebra {outputs.phrase(n, 8)}.\n" for n in range(40))
    review = (
        f"# Review\n\n## Fixed\n\n{zebras}{chores(150)}\n## Still open\n\n- "
        + "\n- ".join(items)
        + f"\n\n{background(30)}"
    )
    result = short(review, 2000, task="Fix the zebra")
    assert all(item in result for item in items)
    assert "The zebra" in result


def test_a_marker_names_the_sections_that_it_stands_for():
    text = f"# Note\n\nHello.\n\n## Changes made\n\n### Inner\n\n{chores(60)}\n## History\n\n{chores(60, 60)}\n## Next\n\n"
    result = short(text + "".join(f"- Test the {outputs.phrase(n, 5)}.\n" for n in range(40)), 900)
    assert "\n[… lines 4-132: Changes made; History]\n## Next\n" in result


@pytest.mark.parametrize(
    "passage",
    [
        "Never run these:\n\n- `drop-db` on the replica\n- `wipe-cache`\n",
        "Never run any of the following.\n\n- `wipe-cache`\n- `drop-db` on the replica\n",
        "- Never, on the replica\n  - `wipe-cache`\n  - `drop-db`\n",
        "**Never run**\n\n- `wipe-cache`\n- `drop-db`\n",
        "You can reset it with `drop-db`. It takes a minute. Never do so on the replica.\n",
        "You can reset it with `drop-db`. But never on the replica.\n",
        "```sh\ndrop-db\n```\n\nIt takes a minute.\n\nNever run that on the replica.\n",
        "Never run\n`drop-db` on the replica.\n",
    ],
)
def test_no_cut_turns_a_prohibition_into_a_permission(passage):
    text = f"# Note\n\n{background(40)}## Database\n\n{passage}\n{background(40, 40)}"
    for budget in BUDGETS:
        result = short(text, budget, focus="drop-db")
        assert "drop-db" in result
        assert "never" in result.lower()


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("The checksum test is still failing on arm64.", "Update: the checksum test passes on arm64."),
        ("- [ ] Rotate the signing certificate", "- [x] Rotate the signing certificate"),
        ("### C3: The server trusts any origin", "## Round two\n\n- C3 is **fixed** by an allow-list."),
        ("Not working yet (phases 2-4): logins.", "| Phase | Status |\n|---|---|\n| 4 | ✅ Done |"),
    ],
)
def test_a_statement_is_never_shown_without_the_one_that_overtook_it(earlier, later):
    text = f"# Note\n\n## Open issues\n\n{earlier}\n\nIt is bad.\n\n{background(40)}"
    text += f"## More\n\n{later}\n\n{background(40, 40)}"
    results = [short(text, budget) for budget in BUDGETS]
    assert all(later.rpartition("\n")[2] in result for result in results if earlier in result)
    assert later.rpartition("\n")[2] in results[-1] or earlier not in results[-1]


def test_a_severe_finding_comes_before_middling_ones_with_warning_signs():
    findings = [f"### ⚠️ MEDIUM: Missing check {n}\n\nThe {outputs.phrase(n, 9)}.\n\n" for n in range(60)]
    findings.insert(40, "### 🔴 HIGH: Keys in errors\n\nThe key is printed.\n\n")
    assert "The key is printed." in short("# Review\n\n" + "".join(findings), 1000)


def test_a_prohibition_comes_with_what_it_is_about():
    passage = (
        f"## Runs\n\n{chores(20)}\nRun 17 is dirty. The disk was slow. Keep it, but do not resume it.\n\n"
    )
    result = short(background(40) + passage + background(40, 40), 800)
    assert re.search("Run 17 is dirty.*do not resume it", result)


def test_an_item_is_not_closed_by_another_that_differs_in_one_word():
    item = "Migrate the {} table to the new schema with a backfill"
    text = f"# Plan\n\n- [ ] {item.format('users')}\n- [x] {item.format('orders')}\n\n{background(60)}"
    assert item.format("users") in short(text, 1000)


def test_a_closed_finding_is_shown_only_with_its_status():
    finding = "## Critical: the gate is open\n\nAnyone can call it. It has no zebra.\n\nStatus: fixed\n\n"
    for budget in BUDGETS:
        assert "Status: fixed" in short(background(40) + finding + background(40, 40), budget, focus="zebra")


@pytest.mark.parametrize("newest_first", [False, True])
def test_in_a_diary_the_newest_state_stands_and_old_prohibitions_hold(newest_first):
    entries = [
        f"## 2026-03-01\n\n### Done\n\n{chores(40)}\n### Status\n\nTwelve tests are red.\n\n"
        "### Rules\n\nDo not touch the alias.\n\n",
        f"## 2026-03-04\n\n### Done\n\n{chores(40, 40)}\n### Status\n\nAll is green.\n\n",
    ]
    result = short("# Diary\n\n" + "".join(entries[:: -1 if newest_first else 1]), 2000)
    assert "All is green." in result
    assert "Do not touch the alias." in result
    assert "Twelve" not in result


@pytest.mark.parametrize(
    ("done", "left", "item", "warning"),
    [
        ("Hecho", "Pendiente", "Conectar los avisos de pago.", "No borrar la tabla antigua."),
        ("Erledigt", "Offene Punkte", "Die Webhooks anbinden.", "Die alte Tabelle nicht löschen."),
        ("Terminé", "Reste à faire", "Brancher les alertes.", "Ne pas supprimer la table."),
        ("Сделано", "Осталось", "Подключить уведомления.", "Старую таблицу не удалять."),
        ("已完成", "待办事项", "接入退款通知。", "不要删除旧表。"),
        ("完了した作業", "残課題", "返金の通知をつなぐ。", "古い表を削除しないでください。"),
        ("완료", "남은 작업", "환불 알림 연결.", "이전 테이블 삭제 금지."),
        ("Yapılanlar ✅", "Kalanlar", "[ ] Bildirimleri bağla.", "⛔ Eski tabloyu silmeyin."),
    ],
)
def test_notes_in_other_languages(done, left, item, warning):
    text = f"# X\n\n## {done}\n\n{chores(40)}- {warning}\n{chores(40, 40)}\n## {left}\n\n- {item}\n\n{background(40)}"
    result = short(text, 1000)
    assert item in result
    assert warning in result


def test_a_last_message_without_headings():
    story = "".join(f"Then I looked at the {outputs.phrase(n, 12)} for a while.\n\n" for n in range(40))
    needed = [
        "The resume case still has no test.",
        "It is all on wip/upload, not pushed.",
        "Oh and don't bump minio.",
    ]
    assert all(line in short(story + " ".join(needed) + "\n\n" + story, 1000) for line in needed)


SPEAKERS = [
    ("User: ", "Assistant: ", "Tool: "),
    ("## User\n\n", "## Assistant\n\n", "## Tool\n\n"),
    ("**User**  \n\n", "**Claude**  \n\n", "**Tool**\n\n"),
    ("> ", "⏺ ", "⏺ Bash(pytest)\n  ⎿  "),
    ("用户：", "助手：", "Tool: "),
]


def transcript(user, agent, tool, rounds=12):
    turns = [f"{user}Add a rate limit to the login."]
    for n in range(rounds):
        turns += [
            f"{agent}Next I will look at the {outputs.phrase(n, 5)}. {n + 1} tests are still failing.",
            "".join(f"- [ ] Stale chore {k} for the limiter\n" for k in range(8)),
            tool + "".join(f"tests/test_{n}.py::test_{k} FAILED\n" for k in range(30)),
            f"{agent}I see.",
            *[f"{user}make it ten a minute"] * (n == rounds // 2),
        ]
    return "\n\n".join(
        [*turns, f"{agent}The limit is done, and all tests pass.\n\nPassword resets have none.\n"]
    )


@pytest.mark.parametrize("speakers", SPEAKERS)
@pytest.mark.parametrize(
    ("task", "rounds"), [("", 12), ("Review the limiter.", 12), ("Finish the work.", 130)]
)
def test_a_transcript_gives_what_was_asked_and_how_it_ended(speakers, task, rounds):
    result = short(transcript(*speakers, rounds), task=task)
    asked = ["Add a rate limit to the login.", "make it ten a minute"]
    assert all(said in result for said in (*asked, "all tests pass.", "Password resets have none."))
    assert not re.search("Stale chore|still failing|FAILED", result)


def test_a_transcript_that_breaks_off_keeps_its_last_list_of_to_dos():
    text = (
        transcript(*SPEAKERS[0]).rpartition("Assistant:")[0]
        + "Assistant: On it.\n\n- [x] Limit\n- [ ] Docs\n"
    )
    assert "- [ ] Docs" in short(text, 1000)


def test_a_log_that_names_a_user_and_a_model_is_no_transcript():
    log = "User: runner\nModel: Xeon\n" + "step ok\n" * 900 + "error: no disk\n" + "step ok\n" * 900
    assert short(log, 1000) == short(log, 1000, kind="log")


def test_only_prose_gets_the_larger_budget():
    assert 15_000 < len(distill(NOTE, ref=REF, prose_budget=16_000)) <= 16_000
    assert distill(NOTE[:15_000], ref=REF, prose_budget=16_000) == NOTE[:15_000]
    for other in (outputs.diff(40), json.dumps(outputs.findings(300))):
        assert distill(other, ref=REF, prose_budget=16_000) == short(other)


@pytest.mark.parametrize("status", ["Open", "Assigned"])
def test_one_fixed_row_does_not_close_a_small_table_of_findings(status):
    table = (
        "| # | Severity | Finding | Status |\n|---|---|---|---|\n| 1 | High | The filter is unescaped | Fixed |\n"
        f"| 2 | High | A refund is issued twice | {status} |\n| 3 | Low | A typo | {status} |\n"
    )
    text = f"# Review\n\n{background(60)}## Findings\n\n{table}\n{background(60, 60)}"
    assert table in short(text, 1500)


@pytest.mark.parametrize("sentence", ["Three tests in refund.py fail, oddly.", "Two tests fail on arm."])
def test_tests_that_fail_are_open_work(sentence):
    assert cues(sentence) & Cue.OPEN
