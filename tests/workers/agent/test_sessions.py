"""Real Pi under the session tools."""

import json

import psutil
from fixtures.scripted_model import write_profile
from mcp import Client

from support import BIN, gone, wait_for


async def test_the_life_of_a_session_through_the_sdk(pi):
    async with Client(pi.yard.stdio("pi", "serve", pi.owner())) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            assert not result.is_error and json.loads(result.content[0].text) == result.structured_content
            return result.structured_content

        names = [tool.name for tool in (await client.list_tools()).tools]
        assert names == ["list", "read", "send", "stop", "bash", "create", "delete", "batch"]
        session = (await call("create", folder_id="project", request_id="c"))["session_id"]
        assert (await call("create", folder_id="project", request_id="c"))["session_id"] == session

        async def act(tool, request_id, **arguments):
            return await call(tool, session_id=session, request_id=request_id, **arguments)

        assert (await act("stop", "cold"))["reason"] == "not_running"
        assert (await call("read", session_id=session))["activity"]["source"] == "file"
        assert not pi.yard.workers(session)

        first = await act("send", "s1", text="one\u2028two 😀", wait_ms=60_000, timeout_ms=30_000)
        assert (first["disposition"], first["answer"]) == ("started", "echo: one\u2028two 😀")
        assert await act("send", "s1", wait_ms=1000) == first

        busy = await act("send", "s2", text="sleep 600")
        pi.await_model("sleep 600")
        assert (await act("send", "s3", text="no"))["reason"] == "PI_REJECTED"
        assert (await act("send", "s4", text="no", mode="idle_only"))["reason"] == "busy"
        assert (await act("send", "s5", text="later", mode="queue"))["disposition"] == "queued"
        assert (await act("send", "s6", text="now", mode="steer"))["disposition"] == "queued"
        assert (await act("stop", "cold"))["status"] == "skipped"  # a replay stops no later run
        after = busy["after_settlement"]
        status = await call("read", session_id=session, view="status", after_settlement=after, wait_ms=50)
        assert (status["wait"]["status"], status["activity"]["pending_message_count"]) == ("timeout", 2)
        (row,) = (await call("list"))["sessions"]
        assert (row["title"], row["live"]["state"]) == ("one two 😀", "busy")

        stopped = await act("stop", "x")
        assert (stopped["withdrawn_text"], stopped["acknowledgement"]) == ("now\n\nlater", "idle")
        assert await act("stop", "x") == stopped
        status = await call("read", session_id=session, view="status", after_settlement=after)
        assert (status["wait"]["status"], status["activity"]["settlement"]["aborted"]) == ("settled", True)
        assert (await act("send", "s5", wait_ms=1000))["wait"]["status"] == "aborted"

        cut_short = await act("send", "s2", wait_ms=1000)
        assert cut_short["wait"]["status"] == "aborted" and "answer" not in cut_short

        ran = await act("bash", "b", command="pwd; exit 3", timeout_ms=30_000)
        assert (ran["output"], ran["exitCode"]) == (f"{pi.yard.project}\n", 3)

        await act("send", "s7", text="sleep 601")
        pi.await_model("sleep 601")
        process, path = pi.yard.worker(session)["child_pid"], pi.file(session)
        deleted = await act("delete", "d")
        assert deleted["status"] == "deleted" and gone(process) and not path.exists()
        assert await act("delete", "d") == deleted and await act("bash", "b") == ran
        assert (await act("send", "s8", text="hello"))["reason"] == "NOT_FOUND_OR_DENIED"

        assert pi.yard.ok("pi", "restore", deleted["restore_token"]).strip() == session
        assert await act("delete", "d") == deleted and path.exists()

    reopened = pi.yard.ok("--session", path, "-p", "again", program=[BIN / "pi"])
    assert reopened == "echo: again\n" and pi.is_unbranched(session)
    assert pi.prompts(session) == ["one\u2028two 😀", "sleep 600", "sleep 601", "again"]


def test_ten_clients_on_a_cold_session_share_one_pi_and_each_get_their_answer(pi):
    starts = pi.yard.folder / "starts"
    pi.extension("count", f"process.getBuiltinModule('fs').appendFileSync({json.dumps(str(starts))}, 'x')")
    session = pi.create()
    clients = [pi.yard.start("pi", "send", session, f"n{n}", "--mode", "queue", "--wait") for n in range(10)]
    assert [pi.yard.finish(client).out for client in clients] == [f"echo: n{n}\n" for n in range(10)]
    assert starts.read_text() == "x" and pi.is_unbranched(session)


def test_long_work_outlasts_its_wait_and_long_text_comes_in_pages(pi):
    api, session, gate = pi.api(), pi.create(), pi.yard.project / "gate"
    command = "until [ -e gate ]; do sleep 0.05; done; printf '😀%.0s' $(seq 300)"
    early = api("bash", session, request_id="b", command=command, timeout_ms=50)
    assert (early["status"], early["reason"], early["output_available"]) == ("unknown", "ACK_TIMEOUT", False)
    wait_for(lambda: api.activity(session)["bash_running"])
    assert api("bash", session, command="true")["reason"] == "BASH_IN_PROGRESS"
    gate.touch()
    wait_for(lambda: api("bash", session, request_id="b")["output_available"])
    first = api("bash", session, request_id="b", max_chars=401)
    rest = api("bash", session, request_id="b", cursor=first["next_cursor"])
    assert (first["output"], rest["output"], rest["text_offset"]) == ("😀" * 200, "😀" * 100, 400)
    assert api("bash", session, request_id="b", command="other") == "REQUEST_ID_CONFLICT"
    assert api("send", session, request_id="b") == "REQUEST_ID_CONFLICT"
    assert api("send", session, request_id="never") == "RECEIPT_NOT_FOUND"

    long = api("send", session, request_id="s", text="x" * 50_000, wait_ms=60_000)
    assert (len(long["answer"]), long["answer_complete"], long["total_text_units"]) == (12_000, False, 50_006)
    exact = api(
        "read", session, entry_id=long["answer_entry_id"], message_index=0, block_index=0, text_offset=50_000
    )
    assert exact["items"][0]["text"] == "x" * 6

    sleeper = api.begin("bash", session, command="sleep 600")
    wait_for(lambda: api.activity(session)["bash_running"])
    api("stop", session)
    assert api.end(sleeper)["cancelled"] is True

    # Without a request ID, a caller that goes away takes its command along.
    caller = pi.yard.start("pi", "bash", session, "sleep 600")
    wait_for(lambda: api.activity(session)["bash_running"])
    caller.kill()
    wait_for(lambda: not any(process.name() == "sleep" for process in pi.yard.processes()))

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
        wait_for(lambda: any(process.name() == "sleep" for process in pi.yard.processes()))
        held = {"request_id": f"h-{victim}", "text": f"held {victim}", "mode": "queue"}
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
        psutil.Process(pids[victim]).kill()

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
    assert api("send", session, request_id="p")["disposition"] == "handled"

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
    assert bound("send", session, text="hi", mode="queue")["reason"] == "RUNTIME_PROFILE_DIFFERS"
    free("stop", session)
    assert bound.ask(session, "hi", request_id="same") == "echo: hi"
    assert not pi.model.requests[-1].get("tools")
    assert bound("bash", session, command="echo $KEPT-$SECRET")["output"] == "yes-\n"
