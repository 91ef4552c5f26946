"""A night's plan on real Claude, Codex and Pi, confined, on one scripted model. `ops/agents/test` runs it."""

import json
import re
import time

import pytest
from fixtures.any_model import Reply, _call, _is_result, _objects

from support import wait_for
from support.agents import needs, on_a_plan, scripted
from support.crew import Crew
from support.jobs import Project, states
from support.pi import pi_in
from support.sandbox import needs_bubblewrap

pytestmark = [needs("claude"), needs("codex"), needs_bubblewrap, pytest.mark.timeout(600)]

CHECK = """\
! grep -qs wrong money || { echo 'FAILED: money is wrong'; exit 1; }
! test -f import.port -a -f export.port || { echo 'FAILED: two use one port'; exit 1; }
"""
PLAN = {
    "money": {"agent": "claude"},
    "names": {"agent": "codex", "reviewer": "claude"},
    "import": {"agent": "pi", "needs": ["money", "names"]},
    "export": {"agent": "codex", "needs": ["money", "names"]},
    "report": {"agent": "claude", "needs": ["import", "export"]},
    "loop": {"agent": "codex", "token_budget": 1000},
}
SETTLE = "grep -v '^[<=>]' shared | sort > new; mv new shared"
# By a pattern for the latest prompt: the command that the model has run, if any, and its answer.
SCRIPT = {
    r"Review a change.*\+polite": (None, "Good.\n\n**ACCEPT**"),
    "Review a change": (None, "It is rude.\nREJECT"),
    "It is rude": ("echo polite > names", "Mended."),
    "FAILED: money": ("echo right > money", "Mended."),
    "conflicts with yours": (SETTLE, "Settled."),
    "FAILED: two use": ("rm $(cat .mine).port", "Mended."),
    "Do money": ("echo wrong > money; echo money > shared", "Amounts are in cents."),
    "Do names": ("echo rude > names; echo names > shared", "Done."),
    "Do import": ("touch import import.port; echo import > .mine", "Done."),
    "Do export": ("touch export export.port; echo export > .mine", "Done."),
    "Do report": ("touch begun; sleep 600", "Done."),
    "A restart cut off": ("rm begun; cat money names > report", "Done."),
}
SHELLS = {"Bash": "command", "exec_command": "cmd", "bash": "command"}


class Script:
    def __init__(self):
        self.prompts = {}  # by their first prompt: each conversation's latest list of them

    def decide(self, model, history, tools):
        prompts, results = [], 0
        for message in history.get("messages") or history["input"]:
            parts = list(_objects(message))
            texts = [part.get(key) for part in parts if not _is_result(part) for key in ("text", "content")]
            ours = [
                text for text in texts if isinstance(text, str) and re.match(r"Do \w+\.|\[Pipeyard", text)
            ]
            results += sum(map(_is_result, parts))
            if message.get("role") == "user" and ours:
                prompts, results = [*prompts, *ours], 0
        self.prompts[prompts[0]] = prompts
        latest = next(text for text in reversed(prompts) if "An error from the model" not in text)
        if latest.startswith("Do money") and not model.resets_at:
            model.resets_at = int(time.time()) + 5
        if time.time() < model.resets_at:
            return Reply(trouble="usage_limit")
        shell = next(name for name in SHELLS if name in tools)
        if latest.startswith("Do loop"):
            return _call(tools, f"^{shell}$", {SHELLS[shell]: f"sleep 0.2 # {results}"})
        command, answer = next(
            reply for pattern, reply in SCRIPT.items() if re.search(pattern, latest, re.DOTALL)
        )
        return (
            _call(tools, f"^{shell}$", {SHELLS[shell]: command}) if command and not results else Reply(answer)
        )


def test_six_tasks_end_right_with_nobody_there(node, yard):
    script, project = Script(), Project(Crew(yard), {"check.sh": CHECK, ".gitignore": ".mine\n"})
    with scripted(yard, "claude") as claude, scripted(yard, "codex", asks=False) as codex, pi_in(yard) as pi:
        for model in (claude, codex):
            model.decide = lambda history, tools, model=model: script.decide(model, history, tools)
        codex.resets_at = 1  # only Claude's account has a limit
        models = pi.profile / "models.json"
        models.write_text(models.read_text().replace(f":{pi.model.port}", f":{codex.server_address[1]}"))
        on_a_plan(yard)
        tasks = {name: {"prompt": f"Do {name}.", **task} for name, task in PLAN.items()}
        project.start(tasks, agent="claude", sandbox="workspace", check="sh check.sh", attempts=4)

        def is_in_its_command():
            job = project.show()
            assert job["state"] == "running", project.ok("show", "plan")
            return (
                job["tasks"][4]["folder"] and (project.folder / job["tasks"][4]["folder"] / "begun").exists()
            )

        wait_for(is_in_its_command, 400)
        project.crew.kill_everything()
        yard.ok("up")
        wait_for(lambda: project.show()["state"] != "running", 200)

    ended = project.wait()
    assert {name: state for name, (state, _) in states(ended).items()} == dict.fromkeys(PLAN, "merged") | {
        "loop": "failed"
    }
    assert "token_budget" in ended["loop"]["reason"] and ended["report"]["attempts"] == 1
    assert (project.merged("report"), project.merged("shared")) == ("right\npolite", "money\nnames")
    assert {"import", "export"} < {*project.files()} and sum(
        name.endswith(".port") for name in project.files()
    ) == 1
    met = {step for name in PLAN for step in project.steps(name)}
    assert met >= {
        ("check", "failed"),
        ("review", "rejected"),
        ("merge", "conflict"),
        ("merge", "failed"),
        ("work", "interrupted"),
    }
    (limited, *_) = json.loads(project.ok("read", "plan", "money", "--json"))
    assert limited["turn"]["started_at"] < claude.resets_at <= limited["turn"]["ended_at"]
    assert all(len(set(prompts)) == len(prompts) for prompts in script.prompts.values())
    assert "Amounts are in cents." in next(first for first in script.prompts if first.startswith("Do import"))
    assert yard.json("approvals") == [] and project.git("status", "--porcelain") == ""
