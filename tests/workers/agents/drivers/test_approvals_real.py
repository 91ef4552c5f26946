"""What the owner sees of a real agent's request, and what each answer then does."""

import json

import pytest

from support.agents import every_kind, only, scripted
from support.approvals import waiting, waiting_one

pytestmark = [pytest.mark.xdist_group("permissions"), pytest.mark.timeout(400)]


@pytest.fixture
def model(node, yard, kind):
    with scripted(yard, kind) as model:
        yard.env["OPENCODE_PERMISSION"] = json.dumps({"edit": "ask", "pipeyard_*": "ask"})
        yard.ok("agent", "create", "asker", "--kind", kind)
        yield model


def call(tool, **arguments):
    return f"[[call: {tool} {json.dumps(arguments)}]]"


def asked(yard, prompt):
    yard.ok("agent", "send", "asker", prompt)
    return waiting_one(yard, 60)


def ended(yard):
    yard.run("agent", "wait", "asker")
    return yard.json("agent", "read", "asker")[-1]["turn"]


def settings_of(yard):
    names = ("settings*.json", "config.toml", "*.rules", "opencode.json")
    files = [file for folder in (yard.home, yard.project) for name in names for file in folder.rglob(name)]
    return {file: file.read_text() for file in files}


@every_kind
def test_always_covers_that_command_until_it_is_ended(model, yard, kind):
    command, made = "[[run: touch made]]", yard.project / "made"
    shown = asked(yard, command)
    assert (shown["session"], shown["command"]) == ("asker", "touch made")
    before = settings_of(yard)
    yard.ok("approve", shown["id"], "--always")
    assert ended(yard)["state"] == "done" and "touch made" in yard.ok("approvals", "--always")

    made.unlink()
    yard.ok("agent", "send", "asker", command, "--wait")
    assert made.exists() and settings_of(yard) == before
    yard.ok("deny", asked(yard, "[[run: touch other]]")["id"])
    ended(yard)

    made.unlink()
    yard.ok("deny", shown["id"])
    yard.ok("deny", asked(yard, command)["id"])
    ended(yard)
    assert not made.exists() and not (yard.project / "other").exists()


@every_kind
def test_the_model_has_the_reason_for_a_denial_before_it_does_more(model, yard, kind):
    shown = asked(yard, "The word is marzipan. [[run: touch first]] [[run: touch second]]")
    yard.ok("deny", shown["id"], "not on a Friday [[say: understood]]")
    turn = ended(yard)
    assert (turn["state"], turn["answer"], waiting(yard)) == ("done", "understood", [])
    assert "not on a Friday" in model.request and "marzipan" in model.request
    assert not (yard.project / "first").exists() and not (yard.project / "second").exists()


@every_kind
def test_an_edit_is_shown_with_its_path_and_diff(model, yard, kind):
    file = str(yard.project / "new.txt")
    patch = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: new.txt\n+one\n+two\n*** End Patch\nEND"
    prompt = {
        "claude": call("Write", file_path=file, content="one\ntwo\n"),
        "codex": call("exec_command", cmd=patch),
        "opencode": call("edit", filePath=file, oldString="", newString="one\ntwo\n"),
    }.get(kind, call("write_file", file_path=file, content="one\ntwo\n"))
    shown = asked(yard, prompt)
    assert shown["paths"] == [file] and shown["diff"].endswith("\n+one\n+two\n")
    assert "\n  +one\n  +two\n" in yard.ok("approvals", shown["id"]) and "new.txt" in shown["always"]
    yard.ok("approve", shown["id"])
    assert ended(yard)["state"] == "done" and (yard.project / "new.txt").read_text() == "one\ntwo\n"


@every_kind
def test_a_call_of_a_servers_tool_is_shown_with_its_input(model, yard, kind):
    shown = asked(yard, call("pipe_run_dynamic", nodes_json="[]", input_text="marzipan"))
    assert "marzipan" in json.dumps(shown["arguments"]) and "pipe_run_dynamic" in json.dumps(
        shown["arguments"]
    )


@only("claude")
def test_a_plan_is_approved_only_in_a_way_that_was_shown(model, yard, kind):
    shown = asked(yard, call("EnterPlanMode") + call("ExitPlanMode", plan="Step one"))
    assert shown["choices"] == ["Yes, manually approve edits", "Yes, and use auto mode"]
    assert "answered each time" in yard.fails(2, "approve", shown["id"], "--always")
    yard.ok("approve", shown["id"], "Yes, and use auto mode")
    assert ended(yard)["state"] == "done"
    yard.ok("agent", "send", "asker", "[[say: hello]]", "--wait")
    assert yard.json("agent", "list")[0]["mode"] == "auto"


@only("qwen")
def test_the_model_gets_the_choice_that_the_owner_names(model, yard, kind):
    options = [{"label": label, "description": "A place"} for label in ("Production", "Staging", "Scratch")]
    question = {"question": "Where?", "header": "Place", "multiSelect": False, "options": options}
    shown = asked(yard, call("ask_user_question", questions=[question]))
    assert "Production, Staging, Scratch" in yard.fails(2, "approve", shown["id"])
    yard.ok("approve", shown["id"], "Staging")
    assert ended(yard)["state"] == "done"
    assert "Staging" in model.results[-1] and "Production" not in model.results[-1]
