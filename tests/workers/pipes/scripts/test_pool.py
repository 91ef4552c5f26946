"""Limits, and the processes that make them hold."""

import pytest

from support import flaky, gone, wait_for
from support.processes import command_line

ENDLESS_FILTER = "jq -n 'last(repeat(1))'"


def sandboxes(yard):
    children = yard.process(yard.worker("script", state="ready")["pid"]).children()
    return [child for child in children if "sandbox" in " ".join(command_line(child))]


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("while :; do printf '%9000s' x; done", "PIPEYARD_SCRIPT_OUTPUT_BYTES"),
        ("while :; do printf '%9000s' x >&2; done", "PIPEYARD_SCRIPT_OUTPUT_BYTES"),
        ("flaky.big size=1048577", "PIPEYARD_SCRIPT_OUTPUT_BYTES"),
        ("flaky.big size=10000001 | wc -c", "10,000,000 bytes"),
        ("x=a; while :; do x=$x$x; done", "variable byte limit"),
        ("f() { f; }; f", "function depth"),
        ("jq -n '\"x\" * 4000000000'", "size limit"),
        ("seq 200000 | wc -l", "seq: line limit"),
        ("yes | wc -l || true", "yes: output limit"),
        ("jq -nr '\"x\" * 6000000' | gzip >a; cat a a | gunzip | wc -c", "10,000,000 bytes"),
        ("echo a | sed ':a;ba'", "loop limit"),
    ],
)
def test_a_limit_is_an_error_and_never_a_silent_cut(run, script, said):
    error = run.failure(script)
    assert error.startswith("LIMIT_EXCEEDED") and said in error
    assert run("echo next") == "next\n"


def test_the_configured_limits(yard, scripts_of):
    yard.env |= {"PIPEYARD_SCRIPT_COMMANDS": "5000", "PIPEYARD_SCRIPT_MEMORY_BYTES": str(100 << 20)}
    run = scripts_of(yard)
    assert "5,000 set by PIPEYARD_SCRIPT_COMMANDS" in run.failure("while true; do :; done")
    hungry = """jq -nr '"- a\\n" * 400000' | markdown | wc -c"""
    assert "PIPEYARD_SCRIPT_MEMORY_BYTES" in run.failure(hungry)
    assert run("echo next") == "next\n"


def test_time_is_limited_but_waiting_for_a_tool_is_not_counted(yard, scripts_of, tmp_path):
    yard.env["PIPEYARD_SCRIPT_SECONDS"] = "2"
    yard.configure(servers={"flaky": flaky()})
    run = scripts_of(yard)
    waiting = run.client.begin("run", {"script": f"flaky.append path={tmp_path}/ran seconds=2.2"})
    assert "PIPEYARD_SCRIPT_SECONDS" in run.failure(ENDLESS_FILTER)
    assert run.client.answer_to(waiting)["result"]["content"][0]["text"] == "appended"


def test_others_go_on_beside_an_endless_script_its_cancellation_and_a_crash(yard, scripts_of):
    yard.env["PIPEYARD_SCRIPT_SECONDS"] = "600"
    run = scripts_of(yard)
    endless = run.client.begin("run", {"script": f"echo began | fifo put signs; {ENDLESS_FILTER}"})
    assert yard.ok("fifo", "get", "signs", "--wait", 60) == "began\n"
    (busy,) = sandboxes(yard)
    assert run("echo other") == "other\n"
    assert not gone(busy.pid)
    run.client.notify("notifications/cancelled", {"requestId": endless})
    wait_for(lambda: gone(busy.pid))

    assert "interpreter was killed" in run.failure("jq -n 'reduce range(200000) as $i (0; [.]) | tojson'")
    assert run("echo next") == "next\n"
    assert yard.worker("script")["generation"] == 1


def test_a_killed_worker_leaves_no_sandbox_and_its_script_is_not_run_again(yard):
    script = f"echo began | fifo put signs; {ENDLESS_FILTER}"
    running = yard.start("sh", script, "--no-input", "--request-id", "once")
    assert yard.ok("fifo", "get", "signs", "--wait", 60) == "began\n"
    (busy,) = sandboxes(yard)
    yard.process(yard.worker("script")["pid"]).kill()
    assert yard.finish(running).code == 3
    wait_for(lambda: gone(busy.pid))
    assert "OUTCOME_UNKNOWN" in yard.fails(3, "sh", script, "--request-id", "once")
    yard.fails(1, "fifo", "get", "signs")


def test_scripts_beyond_the_number_of_sandboxes_wait_and_their_filters_still_run(yard, scripts_of):
    yard.env["PIPEYARD_SCRIPT_SANDBOXES"] = "2"
    yard.configure(pipes={"backwards": [{"type": "builtin", "cmd": "rev"}]})
    client = scripts_of(yard).client
    begun = [client.begin("run", {"script": f"echo {n}ab | backwards"}) for n in range(10)]
    answers = [client.answer_to(id)["result"]["content"][0]["text"] for id in begun]
    assert answers == [f"ba{n}\n" for n in range(10)]
