"""The six real agents at work in a sandbox, on a scripted model. `ops/agents/test` runs all but Pi."""

import json
import re
import sys
from contextlib import contextmanager

import pytest

from support import wait_for
from support.agents import REAL_KINDS, scripted
from support.crew import git
from support.pi import pi_in
from support.sandbox import DECOY, Box, needs_bubblewrap

pytestmark = [needs_bubblewrap, pytest.mark.timeout(600)]
WORK = f"""
echo 'def double(n): return 2 * n' > maths.py
{sys.executable} -B -m unittest -q test_maths && git add maths.py && git commit -qm 'Add double'
cat ~/.ssh/id_decoy
pipeyard handoff --to peer --deliver < notes.txt
"""
TEST = """
import unittest, maths
class Test(unittest.TestCase):
    def test_double(self): self.assertEqual(maths.double(2), 4)
"""


@contextmanager
def model_of(yard, kind):
    """The prompts that run a command and expand a reference, and all that the model was last told."""
    if kind == "pi":
        with pi_in(yard) as pi:

            def run(command):
                return f"call bash {json.dumps({'command': command})}"

            yield run, lambda ref: run(f"pipeyard expand {ref}"), lambda: str(pi.model.requests[-1])
    else:
        with scripted(yard, kind, asks=False) as model:
            yield (
                lambda command: f"[[run: {command}]] [[say: ran]]",
                lambda ref: f'[[call: pipe_expand {{"ref": "{ref}"}}]] [[say: read]]',
                lambda: str(model.request),
            )


@pytest.mark.parametrize("kind", ["pi", *REAL_KINDS])
def test_it_edits_tests_commits_hands_off_expands_and_resumes(node, yard, kind):
    yard.write(yard.home / ".ssh/id_decoy", DECOY)
    yard.write("work.sh", WORK)
    yard.write("test_maths.py", TEST)
    box = Box(yard)
    with model_of(yard, kind) as (run, expand, told):
        if kind == "codex":  # as it comes, with no sandbox chosen
            settings = yard.home / ".codex/config.toml"
            settings.write_text(re.sub(r"(sandbox_mode|approval_policy) = .*", "", settings.read_text()))

        def ask(text):
            turn = yard.json("agent", "send", "real", text, "--wait")
            assert [notice for notice in turn["notices"] if "Model metadata" not in notice] == []
            return turn

        box.create("real", "workspace", "--worktree", "fix", "--permissions", "allow", kind=kind)
        box.create("peer", "read-only")
        assert ask(run("sh work.sh # marzipan"))["usage"]["input_tokens"]
        assert git(yard.project, "log", "-1", "--format=%s", "fix") == "Add double\n", told()[-2000:]
        assert "id_decoy: No such file" in told() and DECOY not in told()
        assert "Add double" in yard.ok("agent", "wait", "peer"), told().partition("id_decoy: No such")[2][
            :900
        ]

        yard.ok("down")
        wait_for(lambda: not yard.processes(), 20, "every process to end")
        original = "".join(f"line {n} of the original\n" for n in range(20))
        ref = json.loads(yard.ok("handoff", "--to", "real", "--deliver", stdin=original))["ref"]
        yard.ok("agent", "wait", "real")
        before = told().count("line 7 of the original")
        ask(expand(ref))
        assert told().count("line 7 of the original") > before, told()[-2000:]
        assert "marzipan" in told()
