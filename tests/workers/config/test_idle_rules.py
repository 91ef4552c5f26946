"""A rule that can match nothing is refused, with what to write instead."""

import json

import pytest

from pipeyard.bus.contracts.catalog import own_tools
from pipeyard.bus.errors import Fault
from pipeyard.workers.config.document import Document
from pipeyard.workers.config.owner_file import OwnerFile
from pipeyard.workers.config.profiles import problems_in
from support import flaky

pytestmark = pytest.mark.xdist_group("idle-rules")


def complaints(*rules):
    document = Document("pipes.json", json.dumps({"profiles": {"p": {"deny": rules}}}))
    return " ".join(problem.message for problem in problems_in(document))


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("notes.write, notes.erase", "a string of its own"),
        ("notes.write notes.erase", "a string of its own"),
        ("notes.{write,erase}", "a string of its own"),
        ("notes.write|erase", "a string of its own"),
        ("mcp__notes__write.*", 'Write "notes.write"'),
        ("mcp__notes__write", 'Write "notes.write"'),
        ("mcp__notes__*", 'Write "notes.*"'),
        ("mcp__notes", 'Write "notes.*"'),
        ("mcp__pipeyard__notes__write", 'Write "notes.write"'),
        ("mcp__pipeyard__pipe_run", "Of our own tools"),
        ("notes__write", 'Write "notes.write"'),
        ("notes/write", 'write "notes.write"'),
        ("pipeyard.agent_send", "agent:NAME"),
        ("tool:notes.write", "Use SERVER.TOOL"),
        ("pipe: secret", "Take out the space"),
        ("!notes.read", "no negation"),
        ("Read(./.env)", "an agent's own tools"),
        (r"^notes\.write$", "no regular expression"),
        ("notes.write_.*", "no regular expression"),
        ("notes.[write", "no regular expression"),
    ],
)
def test_a_rule_of_a_form_that_names_nothing_is_refused(rule, advice):
    assert advice in complaints(rule)


def test_odd_names_can_still_be_written():
    assert not complaints("My Notes.*", "Git (work).*", "plugin:a:b.c", "pipe:my pipe", "a[,]b.*", "a[_]_b.*")
    assert not complaints("*.delete_*", "files.resources/read", "notes.a__b", "agent:a__b", "x.[!r]*")


def test_each_of_our_own_tools_that_needs_permission_can_be_named():
    assert not complaints(
        *(tool.permission for tool in own_tools() if tool.permission.startswith("pipeyard."))
    )


def test_a_profile_with_such_a_rule_runs_nothing(module_yard):
    module_yard.configure(servers={"notes": flaky()}, profiles={"p": {"deny": ["notes.echo, notes.append"]}})
    assert "profiles.p.deny[0]" in module_yard.fails(2, "tool", "notes", "echo", "-a", "text=x", "--as", "p")


def test_a_misspelt_key_does_not_lift_the_default_profile(module_yard):
    module_yard.configure(servers={"notes": flaky()}, profile={"default": {"deny": ["notes.echo"]}})
    assert "Write this key as profiles" in module_yard.mcp("--server", "notes").failure("echo", {"text": "x"})


def test_verify_finds_a_rule_for_a_tool_server_or_pipe_that_is_not_there(module_yard):
    rules = ["notes.apend", "note.*", "pipe:none", "notes.ECHO", "*.resources/read", "agent:later", "*"]
    module_yard.configure(servers={"notes": flaky()}, profiles={"p": {"deny": rules}})
    done = module_yard.run("verify", "--json")
    problems = json.loads(done.out)["problems"]
    assert done.code == 2 and [problem["key"][-3:] for problem in problems] == ["[0]", "[1]", "[2]"]
    assert "Did you mean 'notes.append'" in problems[0]["text"]


@pytest.mark.parametrize("rule", ["job:later", "notes.tasks/result", "notes.tasks/update"])
def test_verify_takes_a_rule_for_a_job_or_a_task_that_may_yet_come(module_yard, rule):
    module_yard.configure(servers={"notes": flaky()}, profiles={"p": {"deny": [rule]}})
    assert "names no tool" not in module_yard.ok("verify")


def test_a_rule_of_the_users_own_for_another_projects_server_is_only_noted(module_yard):
    module_yard.configure()
    own = module_yard.write(module_yard.folder / "yard/pipes.json", {"profiles": {"p": {"deny": ["far.*"]}}})
    assert "'far.*' names no tool" in module_yard.ok("verify")
    own.unlink()


@pytest.mark.parametrize(
    ("grants", "complaint"),
    [
        ('[{"folder": "/code/*/secret", "read": false}]', "is no pattern"),
        ('[{"folder": "/code/a", "read": false, "folder": "/code/b"}]', "stands twice"),
        ('[{"folder": "/code/a", "read": false}], "grants": []', "stands twice"),
    ],
)
def test_a_denial_that_an_owner_file_would_lose_is_refused(tmp_path, grants, complaint):
    settings = '"principal": "p", "stateDir": "/state", "sessionRoots": ["/sessions"], "folders": []'
    (tmp_path / "owner.json").write_text(f'{{{settings}, "grants": {grants}}}')
    with pytest.raises(Fault, match=complaint):
        OwnerFile(str(tmp_path / "owner.json"))
