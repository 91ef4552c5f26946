"""Real Pi under the session tools."""

import json

import psutil
from fixtures.scripted_model import write_profile

from support import gone, wait_for


def test_ten_clients_on_a_cold_session_share_one_pi_and_each_get_their_answer(pi):
    starts = pi.yard.folder / "starts"
    pi.extension("count", f"process.getBuiltinModule('fs').appendFileSync({json.dumps(str(starts))}, 'x')")
    session = pi.create()
    clients = [pi.yard.start("pi", "send", session, f"n{n}", "--mode", "queue", "--wait") for n in range(10)]
    assert [pi.yard.finish(client).out for client in clients] == [f"echo: n{n}\n" for n in range(10)]
    assert starts.read_text() == "x" and pi.is_unbranched(session)


def test_a_providers_failure_is_no_answer(pi):
    api, session = pi.api(), pi.create()
    pi.model.shutdown()
    pi.model.server_close()
    failed = api("send", session, text="anyone?", wait_ms=60_000)
    assert (failed["stop_reason"], "answer" in failed) == ("error", False) and failed["error"]
    assert "PROVIDER_ERROR" in pi.yard.fails(1, "pi", "send", session, "anyone?", "--wait")


def test_the_answer_comes_after_pis_own_retry(pi):
    failures = [503]

    class FailsOnce(pi.model.RequestHandlerClass):
        def do_POST(self):
            self.send_error(failures.pop()) if failures else super().do_POST()

    pi.model.RequestHandlerClass = FailsOnce
    retry = {"enabled": True, "baseDelayMs": 300, "provider": {"maxRetries": 0}}
    write_profile(pi.profile, pi.model.port, retry=retry)
    session = pi.create()
    assert pi.yard.ok("pi", "send", session, "hi", "--wait") == "echo: hi\n"
    assert [entry.get("message", {}).get("stopReason") for entry in pi.entries(session)].count("error") == 1


def test_a_kill_around_a_send_never_sends_twice_and_leaves_nothing(pi):
    # The hook holds back Pi's acknowledgement, so that the kill falls while the outcome is open.
    pi.extension(
        "hold",
        """pi.on("input", async (event, ctx) => {
          if (event.text.startsWith("held")) await ctx.ui.confirm("Go on?", "");
        })""",
    )
    api, session = pi.api(), pi.create()
    for victim in ("pi", "worker", "supervisor"):
        running = f"call bash {json.dumps({'command': f'sleep 600 # {victim}'})}"
        accepted = api("send", session, request_id=f"a-{victim}", text=running)
        assert accepted["status"] == "accepted"
        wait_for(lambda: pi.yard.runs("sleep"))
        held = {"request_id": f"h-{victim}", "text": f"held {victim}", "mode": "steer"}
        begun = api.begin("send", session, **held)
        wait_for(lambda: api.activity(session)["dialogs"])

        worker = pi.yard.worker(session)
        family = [
            worker["pid"],
            *(child.pid for child in psutil.Process(worker["pid"]).children(recursive=True)),
        ]
        pids = {
            "pi": worker["child_pid"],
            "worker": worker["pid"],
            "supervisor": pi.yard.status()["supervisor"]["pid"],
        }
        pi.yard.process(pids[victim]).kill()

        assert api.end(begun)["status"] == "unknown"
        assert api("send", session, **held)["status"] == "unknown"
        assert api("send", session, request_id=f"a-{victim}", text=running) == accepted
        wait_for(lambda family=family: gone(*family))
        assert pi.prompts(session).count(running) == 1
    assert api.ask(session, "still here") == "echo: still here"
    assert len(pi.prompts(session)) == 4 and pi.is_unbranched(session)


def test_a_foreign_writer_makes_us_let_go_without_a_fork(pi):
    api, session = pi.api(), pi.create()

    def intrude(id):
        entry = {"type": "custom", "customType": "x", "id": id, "parentId": pi.entries(session)[-1]["id"]}
        with pi.file(session).open("a") as file:
            file.write(json.dumps(entry) + "\n")

    api.ask(session, "one")
    api.activity(session)  # it waits behind the check that ends a turn, which would find the intruder first
    intrude("idle")
    refused = api("send", session, request_id="two", text="two")
    assert (refused["status"], refused["reason"]) == ("rejected", "RUNTIME_SESSION_CHANGED")
    assert api.ask(session, "two", request_id="two") == "echo: two"

    waiting = api.begin("send", session, text="sleep 600", wait_ms=60_000)
    pi.await_model("sleep 600")
    intrude("busy")
    assert api.end(waiting)["wait"]["reason"] == "RUNTIME_SESSION_CHANGED"
    assert "other than the running Pi" in pi.yard.worker(session, pid=None)["last_error"]
    assert pi.is_unbranched(session)


def test_a_dialog_shows_and_never_hangs_the_session(pi):
    pi.extension(
        "ask",
        """pi.on("tool_call", async (_, ctx) => ({ block: !(await ctx.ui.confirm("Run it?", "")), reason: "no" }));
        pi.registerCommand("pick", { handler: async (_, ctx) => { await ctx.ui.select("Which?", ["a"]); } });
        pi.registerCommand("leave", { handler: async (_, ctx) => { await ctx.newSession(); } });""",
    )
    api, session = pi.api(), pi.create()
    api("send", session, text='call bash {"command": "true"}')
    assert wait_for(lambda: api.activity(session)["dialogs"])[0]["title"] == "Run it?"
    assert api("stop", session)["acknowledgement"] == "idle"

    assert api("send", session, request_id="p", text="/pick", timeout_ms=50)["reason"] == "ACK_TIMEOUT"
    wait_for(lambda: api.activity(session)["dialogs"])
    assert api("send", session, text="hello", timeout_ms=5000)["reason"] == "PROMPT_ADMISSION_PENDING"
    api("stop", session)
    assert api("send", session, request_id="p", wait_ms=60_000)["wait"]["status"] == "aborted"

    api("send", session, text="/leave")
    assert "another session" in pi.yard.worker(session, pid=None)["last_error"]

    hasty = {"PIPEYARD_PI_DIALOG_MS": "100", "PIPEYARD_PI_IDLE_MS": "100"}
    assert (
        pi.yard.ok("pi", "send", session, 'call bash {"command": "true"}', "--wait", env=hasty)
        == "result: no\n"
    )
    pi.yard.worker(session, state="stopped")


def test_a_failed_start_says_why_and_leaves_the_request_id_free(pi):
    session = pi.create()
    send = ("pi", "send", session, "hi", "--request-id", "r")
    assert "PIPEYARD_PI" in pi.yard.fails(1, *send, env={"PIPEYARD_PI": "no-such-pi"})
    pi.extension("broken", "throw new Error('bad wiring')")
    assert "bad wiring" in pi.yard.fails(1, *send)
    pi.extension("broken", "pi.on('session_start', (_, ctx) => ctx.ui.confirm('Too early?', ''))")
    assert "Too early?" in pi.yard.fails(1, *send)

    elsewhere = pi.yard.folder / "elsewhere"
    elsewhere.mkdir()
    homeless = pi.create(elsewhere)
    elsewhere.rmdir()
    assert "EXECUTION_CWD_UNAVAILABLE" in pi.yard.fails(1, "pi", "send", homeless, "hi")


def test_an_owners_runtime_holds_even_on_a_warm_session(pi):
    session, secrets = pi.create(), {"KEPT": "yes", "SECRET": "no"}
    free = pi.api(env=secrets)
    runtime = {"tools": [], "inheritEnv": ["KEPT"]}
    bound = pi.api(pi.owner(name="bound.json", principal="bound", piRuntime=runtime), env=secrets)
    free("send", session, request_id="same", text="sleep 600")
    pi.await_model("sleep 600")
    assert pi.model.requests[-1]["tools"]
    assert bound("send", session, text="hi", mode="steer")["reason"] == "RUNTIME_PROFILE_DIFFERS"
    free("stop", session)
    assert bound.ask(session, "hi", request_id="same") == "echo: hi"
    assert not pi.model.requests[-1].get("tools")
    assert bound("bash", session, command="echo $KEPT-$SECRET")["output"] == "yes-\n"
