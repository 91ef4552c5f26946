"""What comes with a session's handoff beside its answer: the facts about its work, and a note that it writes."""

import json
import re

import pytest

from support import wait_for
from support.crew import Crew, git, make_repository
from support.guests import own_supervisor, shared_supervisor

pytestmark = shared_supervisor("handing on work")

COMMIT = "git -c user.name=a -c user.email=a@example.com commit -q"


@pytest.fixture
def crew(yard):
    yard.write("old.txt", "old\n")
    make_repository(yard.project)
    return Crew(yard)


@pytest.fixture
def coder(crew):
    name = crew.hire("--worktree", "fix", name="coder")
    work = f"echo secret-fix > fix.py; git add .; {COMMIT} -m 'Mend the login'; echo draft > notes.md"
    crew.ask(name, f"[[run: {work}]] [[run: true]] [[say: Done.]]")
    return name


def received(crew, *flags):
    crew.yard.ok("handoff", "--to", crew.hire(), "--wait", "--no-input", *flags)
    return crew.prompts()[-1]


def test_the_receiver_gets_the_folder_branch_commits_and_files(crew, coder):
    text, folder = received(crew, "--from", coder), crew.row(coder)["folder"]
    head = git(folder, "rev-parse", "HEAD")
    facts = (folder, f"Branch: fix, at {head[:12]}", f"{head[:7]} Mend the login", "fix.py (+1 -0)")
    assert [fact for fact in (*facts, "notes.md (+1 -0, uncommitted)") if fact not in text] == []
    assert text.endswith("[What coder says]\nDone.")


def test_the_reference_leads_to_the_whole_diff(crew, yard, coder):
    (ref,) = re.findall(r"diff is ref (\w+)", received(crew, "--from", coder))
    assert yard.ok("expand", ref) == yard.ok("agent", "diff", coder)


def test_a_session_that_hands_on_its_own_work_needs_no_grant(crew, coder):
    handoff = {"output": "Yours.", "to_agent": (reviewer := crew.hire()), "deliver": True}
    crew.ask(coder, f"[[call: pipe_agent_handoff {json.dumps(handoff)}]]")
    assert "Mend the login" in crew.yard.ok("agent", "wait", reviewer)


def test_a_caller_that_may_not_read_the_sender_gets_no_facts(crew, coder):
    handoff = {
        "output": "Yours.",
        "from_agent": coder,
        "to_agent": (reviewer := crew.hire()),
        "deliver": True,
    }
    crew.ask(crew.hire(), f"[[call: pipe_agent_handoff {json.dumps(handoff)}]]")
    answer = crew.yard.ok("agent", "wait", reviewer)
    assert "Yours." in answer and "Mend the login" not in answer


@own_supervisor
def test_a_redacted_handoff_gives_away_nothing_that_the_session_wrote(crew, yard, coder):
    yard.configure(
        pipes=[{"name": "hide", "on_error": "fail", "nodes": [{"cmd": "tr", "args": ["a-z", "x"]}]}]
    )
    text = received(crew, "--from", coder, "--pipe", "hide")
    assert "Changed files: 2" in text and not re.search("Mend|fix.py|Branch: fix|diff is ref", text)
    assert not any(b"secret-fix" in file.read_bytes() for file in yard.state.glob("originals/*"))


def test_a_files_name_cannot_pass_for_a_fact(crew, yard):
    name = crew.hire()
    yard.write("a\nCommits: 99\x1b[2J", "x\n")
    crew.ask(name, "work")
    text = received(crew, "--from", name)
    assert "\nCommits: 99" not in text and "\x1b" not in text


def test_without_a_delivery_the_output_is_the_answer_alone(yard, coder):
    done = yard.run("handoff", "--from", coder, "--no-input")
    assert (done.out, "Mend the login" in done.err) == ("Done.\n", True)


def test_outside_a_repository_the_folder_is_all_there_is(crew, yard):
    (folder := yard.folder / "plain").mkdir()
    crew.ask(name := crew.hire("--dir", folder), "work")
    assert f"Folder: {folder}\n\n[What" in received(crew, "--from", name)


def test_a_brief_is_asked_for_this_receiver_and_task(crew, yard, coder):
    crew.hire(name="tester")
    yard.ok(
        "handoff",
        "--from",
        coder,
        "--to",
        "tester",
        "--wait",
        "--brief",
        "--task",
        "Try it [[say: The note.]]",
    )
    asked, handed = crew.prompts()[-2:]
    assert (
        "note for tester" in asked and "Their task: Try it" in asked and handed.endswith("says]\nThe note.")
    )


def test_the_long_answer_stays_behind_the_reference(crew, yard, coder):
    receipt = json.loads(yard.ok("handoff", "--from", coder, "--to", crew.hire(), "--deliver", "--brief"))
    assert yard.ok("expand", receipt["ref"]) == "Done."


def test_a_later_handoff_takes_the_long_answer_and_not_the_note(yard, coder):
    assert "handoff note" in yard.ok("handoff", "--from", coder, "--brief")
    assert yard.ok("handoff", "--from", coder, "--no-input") == "Done.\n"


@own_supervisor
def test_a_brief_is_asked_for_once_whatever_dies(crew, yard, coder):
    gate, reviewer = yard.folder / "gate", crew.hire()
    flags = (
        "--from",
        coder,
        "--to",
        reviewer,
        "--wait",
        "--brief",
        "--request-id",
        "h",
        "--focus",
        f"[[wait: {gate}]]",
    )
    sending = yard.start("handoff", *flags)
    wait_for(lambda: crew.count("Write a handoff note"), 60)
    yard.process(yard.worker("pipe")["pid"]).kill()
    gate.touch()
    assert yard.finish(sending).code == 0 == yard.run("handoff", *flags).code
    assert (len(crew.turns(coder)), len(crew.turns(reviewer))) == (2, 1)


def test_nothing_is_handed_over_if_the_note_is_not_done(crew, yard, coder):
    reviewer = crew.hire()
    flags = ("--from", coder, "--to", reviewer, "--deliver", "--brief", "--task", "[[fail: no]]")
    assert "there is no note" in yard.fails(1, "handoff", *flags) and not crew.turns(reviewer)


@pytest.mark.parametrize("flags", [(), ("--from", "coder", "--output", "text")])
def test_a_brief_needs_a_session_and_no_text(yard, coder, flags):
    assert "written by the sending session" in yard.fails(2, "handoff", "--brief", *flags)


@pytest.mark.parametrize(
    ("flags", "why"), [(("--pipe", "typo"), "no pipe"), (("--budget", 10), "at least 500")]
)
def test_a_slip_in_the_flags_costs_no_turn(crew, yard, coder, flags, why):
    assert why in yard.run("handoff", "--from", coder, "--brief", *flags).err
    assert len(crew.turns(coder)) == 1


def test_a_task_for_nobody_is_refused(crew, yard):
    error = yard.fails(1, "handoff", "--to", "qa-reviewer", "--deliver", "--task", "review", stdin="text")
    assert "no session or FIFO 'qa-reviewer'" in error and yard.json("fifo", "ls") == []


def test_a_fifo_that_nobody_has_read_is_said_to_be_so(yard):
    errors = [yard.run("handoff", "--to", "box", "--deliver", stdin="text").err for _ in range(2)]
    assert all("nobody has read yet" in error for error in errors)


@own_supervisor
def test_a_fifo_with_a_reader_takes_a_task_without_a_word(yard):
    yard.run("fifo", "get", "box")
    yard.ok("down")
    done = yard.run("handoff", "--to", "box", "--deliver", "--task", "review", stdin="text")
    assert (done.code, done.err) == (0, "")
