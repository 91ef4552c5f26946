"""What stands between a command and Temporal, and what keeps a workflow open across releases and sizes."""

import asyncio
import json
import random
import string
from contextlib import closing

import msgspec
import pytest
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest
from temporalio.client import Client, WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from pipeyard.bus.contracts.machines import Machine as Card
from pipeyard.workers.jobs.machines import workflow
from pipeyard.workers.jobs.machines.engine import Engine
from pipeyard.workers.jobs.machines.messages import Charter
from pipeyard.workers.jobs.rules.progress import Order
from support import FIXTURES
from support.crew import Crew
from support.jobs import Project, run, states
from support.machines import Machine, Temporal, free_port, largest_payload

pytestmark = pytest.mark.xdist_group("temporal")


@pytest.fixture
def joined(module_yard, temporal):
    with closing(Project(Crew(module_yard, temporal=temporal.address))) as project:
        yield project


def test_one_machine_needs_no_temporal_and_says_what_the_flag_needs(alone):
    alone.yard.hide_module("temporalio")
    assert states(alone.finish({"a": run("touch a")})) == {"a": ("merged", 1)}
    for words in (("job", "list"), ("machine", "join", "--name", "x")):
        assert "the extra `machines`" in alone.yard.fails(
            2, *words, "--temporal", "localhost:1", cwd=alone.folder
        )


def test_the_flag_does_what_the_config_does_and_off_undoes_it(local, temporal):
    local.git("clone", "-q", "--bare", ".", remote := local.outside / "remote")
    flag, plan = ("--temporal", temporal.address), local.plan({"a": run("touch a")})
    assert "git remote add origin" in local.job("start", plan, *flag).err
    local.git("remote", "add", "origin", remote)
    started = local.job("start", plan, *flag, "--request-id", "flagged")
    assert f"job wait plan --temporal {temporal.address}" in started.err
    assert (
        json.loads(local.yard.run("receipt", "flagged", "--json", cwd=local.folder).out)["state"] == "waiting"
    )
    assert local.ok("list", "--json").strip() == "[]" and "job/plan on origin" in local.ok("list", *flag)
    Crew(local.yard, temporal=temporal.address)
    assert local.job("start", plan, "--name", "here", "--temporal", "off", "--wait").code == 0
    assert [(job["name"], job["temporal"]) for job in json.loads(local.ok("list", "--json"))] == [
        ("here", None),
        ("plan", temporal.address),
    ]


def test_a_project_that_is_not_trusted_does_not_choose_where_the_api_key_goes(local):
    local.yard.write(local.folder / "pipes.json", {"temporal": f"127.0.0.1:{free_port()}"})
    assert "pipeyard trust" in local.job("list").err


def test_a_caller_with_a_profile_names_no_temporal(local, temporal):
    Crew(local.yard, profiles={"narrow": {}})
    done = local.job("start", local.plan({"a": "x"}), "--temporal", temporal.address, "--as", "narrow")
    assert "Only the owner" in done.err


def test_the_namespace_is_the_sdks_setting(joined):
    done = joined.job("list", env={"TEMPORAL_NAMESPACE": "elsewhere"})
    assert done.code == 2 and "elsewhere" in done.err


@pytest.mark.parametrize(
    ("flags", "env", "said"),
    [
        (["--temporal", "localhost"], {}, "Give one like localhost:7233"),
        (["--timeout", 1], {"TEMPORAL_API_KEY": "k"}, "does not speak TLS"),
        ([], {"TEMPORAL_TLS_CLIENT_CERT_PATH": "shared"}, "settings are wrong"),
        (["--temporal", "127.0.0.1:1", "--timeout", 1], {}, "cannot be reached: Connection refused."),
    ],
)
def test_a_wrong_address_or_setting_is_named(module_yard, temporal, flags, env, said):
    project = Project(Crew(module_yard, temporal=temporal.address), joined=False)
    assert said in project.job("list", *flags, env=env).err


def test_where_the_config_is_in_the_way_the_error_names_the_way_out(local, temporal):
    Crew(local.yard, temporal=temporal.address)
    assert "--temporal off" in local.job("start", local.plan({"a": "x"})).err


def test_a_key_for_temporal_that_sandboxes_could_read_is_refused(module_yard, temporal):
    project = Project(Crew(module_yard, temporal=temporal.address), joined=False)
    env = {"TEMPORAL_TLS_CLIENT_KEY_PATH": "/etc/client.key"}
    assert "every sandbox may read" in module_yard.fails(
        2, "machine", "join", "--name", "x", cwd=project.folder, env=env
    )


def test_a_mark_that_was_deleted_is_put_back(joined):
    mark = joined.target("rev-parse", "refs/pipeyard/repository")
    joined.target("update-ref", "-d", "refs/pipeyard/repository")
    assert states(joined.finish({"a": run("touch a")})) == {"a": ("merged", 1)}
    assert joined.target("rev-parse", "refs/pipeyard/repository") == mark


def test_after_has_its_branch_every_night(joined):
    for night in ("one", "two"):
        joined.finish(
            {"a": run(f"touch {night}")}, after=f"git branch --show-current >> {joined.outside}/after"
        )
        joined.ok("delete", "plan")
        joined.target("branch", "-D", "job/plan")
    assert (joined.outside / "after").read_text() == "job/plan\n" * 2


def test_an_engine_that_cannot_be_reached_is_named_and_waited_for(module_yard, tmp_path):
    with closing(Temporal(tmp_path)) as server:
        server.close()
        project, away = (
            Project(Crew(module_yard, temporal=server.address), joined=False),
            f"{server.address} cannot be reached",
        )
        with closing(
            Machine(module_yard, project.folder, "early", "--allow-unconfined", wait=False)
        ) as machine:
            start = module_yard.start(
                "job", "start", project.plan({"a": run("touch a")}), "--wait", cwd=project.folder
            )
            machine.until_it_says(away)
            assert (
                away in start.stderr.readline().decode() and away in project.job("list", "--timeout", 1).err
            )
            assert project.job("wait", "plan", "--timeout", 1).code == 124
            server.start()
            assert module_yard.finish(start).code == 0 and project.files() == ["a", "shared"]


def test_every_machine_is_listed_from_its_first_poll_whichever_partition_that_reaches(temporal):
    async def listed():
        engine = Engine(await Client.connect(temporal.address), temporal.address, "partitioned")
        cards = (msgspec.json.encode(Card(f"m{n}@0", f"m{n}", (), 1, False, "0")).decode() for n in range(20))
        asks = (
            PollActivityTaskQueueRequest(
                namespace="default", task_queue={"name": engine.queue}, identity=card
            )
            for card in cards
        )
        polls = [
            asyncio.create_task(engine.client.workflow_service.poll_activity_task_queue(ask)) for ask in asks
        ]
        while len(found := await engine.machines()) < 20 and not any(poll.done() for poll in polls):
            await asyncio.sleep(0.05)
        return found

    assert len(asyncio.run(listed())) == 20


def test_a_plan_that_is_larger_than_temporal_allows_travels_through_the_remote(joined, temporal):
    noise = "".join(random.Random(1).choices(string.ascii_letters, k=3_500_000))
    assert states(joined.finish({"a": f"{run('touch a')} {noise}"})) == {"a": ("merged", 1)}
    assert noise in joined.prompts("a")[0]
    assert max(largest_payload(event) for run in temporal.histories() for event in run.events) < 256_000


def test_a_workflow_begins_anew_before_its_history_is_large_and_a_running_check_goes_on(joined, temporal):
    gate, waits = joined.gate()
    joined.start({"a": {"prompt": run("touch a"), "check": f'test -z "$PIPEYARD_TASK" || {{ {waits}; }}'}})
    joined.until_reached(gate)

    async def flood():
        """With signals that are no Pipeyard's, which must not stall it either."""
        job = (await Client.connect(temporal.address)).get_workflow_handle(joined.workflow_id())
        first = (await job.describe()).run_id
        while (await job.describe()).run_id == first:
            await job.signal(workflow.SIGNAL, b"x" * 200_000)

    asyncio.run(flood())
    assert joined.task("a")["step"] == "check"
    gate.touch()
    assert states(joined.wait()) == {"a": ("merged", 1)} and gate.with_suffix(".reached").read_text() == "\n"
    assert joined.steps("a") == [(step, "done") for step in ("work", "commit", "check", "merge")]


@pytest.mark.parametrize("file", ["first-run.json", "last-run.json"])
def test_the_workflow_still_replays_what_it_did_when_it_was_released(file):
    """Together these take each of its branches. Never record them anew: users' open jobs hold such histories."""
    history = WorkflowHistory.from_json("job", (FIXTURES / "temporal" / file).read_text())
    replayer = Replayer(workflows=[workflow.JobWorkflow], workflow_runner=UnsandboxedWorkflowRunner())
    assert asyncio.run(replayer.replay_workflow(history)).replay_failure is None


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        (Charter, {"id": "../../x"}),
        (Charter, {"into": "--mirror"}),
        (Charter, {"into": "x:refs/heads/main"}),
        (Order, {"commit": "--upload-pack=sh"}),
    ],
)
def test_what_comes_from_the_engine_is_no_path_and_no_option(kind, given):
    sound = {"id": "job_" + "0" * 16, "step": "land", "format": 1, "name": "n", "into": "job/n", "key": ""}
    sound |= {"base": "", "into_was": "", "keep_env": True, "started_at": 0, "seal": b""}
    assert msgspec.convert(sound, kind)
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(sound | given, kind)
