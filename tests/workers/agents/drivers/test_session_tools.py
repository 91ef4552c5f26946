"""What each session tool does to a real Pi. The tests share a supervisor, and most of them one session."""

import json
import uuid

import pytest
from mcp import Client

from support import BIN, gone, wait_for

pytestmark = pytest.mark.xdist_group("session tools")


@pytest.fixture(scope="module")
def pi(module_pi):
    return module_pi


@pytest.fixture(scope="module")
def api(pi):
    return pi.api()


@pytest.fixture(scope="module")
def _warm_session(pi, api):
    session = pi.create()
    api.ask(session, "one\u2028two 😀")
    return session


@pytest.fixture
def session(api, _warm_session):
    """A running session, which is idle at the start of each test."""
    yield _warm_session
    assert api("stop", _warm_session)["acknowledgement"] == "idle"


def make_busy(pi, api, session, **arguments):
    text = f"sleep 600 {uuid.uuid4()}"
    receipt = api("send", session, text=text, **arguments)
    pi.await_model(text)
    return receipt


async def test_the_sdk_lists_the_tools_and_gets_each_result_as_text_and_as_an_object(pi, api, session):
    async with Client(pi.yard.stdio("pi", "serve", pi.yard.folder / "owner.json")) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        send = {"session_id": session, "request_id": "sdk", "text": "hi", "wait_ms": 60_000}
        result = await client.call_tool("send", send)
    assert names == ["list", "read", "send", "stop", "bash", "create", "delete", "batch"]
    assert not result.is_error and json.loads(result.content[0].text) == result.structured_content
    assert result.structured_content["answer"] == "echo: hi"


def test_a_repeated_create_gives_the_same_session(api):
    first, again = (api("create", folder_id="project", request_id="create") for _ in range(2))
    assert first["session_id"] == again["session_id"]


def test_stop_and_read_start_no_pi(pi, api):
    cold = pi.create()
    assert api("stop", cold)["reason"] == "not_running"
    assert api("read", cold)["activity"]["source"] == "file"
    assert not pi.yard.workers(cold)


def test_an_answer_is_exact_and_its_request_id_alone_fetches_it_again(api, session):
    first = api("send", session, request_id="exact", text="a\u2028b 😀", wait_ms=60_000)
    assert (first["disposition"], first["answer"]) == ("started", "echo: a\u2028b 😀")
    assert api("send", session, request_id="exact", wait_ms=1000) == first


def test_a_busy_session_refuses_a_prompt(pi, api, session):
    make_busy(pi, api, session)
    assert api("send", session, text="no")["reason"] == "PI_REJECTED"
    assert api("send", session, text="no", mode="idle_only")["reason"] == "busy"


def test_the_list_shows_a_busy_session_under_its_first_prompt(pi, api, session):
    make_busy(pi, api, session)
    (row,) = api("list", query=session)["sessions"]
    assert (row["title"], row["live"]["state"]) == ("one two 😀", "busy")


def test_stop_withdraws_what_was_queued(pi, api, session):
    make_busy(pi, api, session)
    assert api("send", session, request_id="later", text="later", mode="queue")["disposition"] == "queued"
    assert api("send", session, text="now", mode="steer")["disposition"] == "queued"
    assert api.activity(session)["pending_message_count"] == 2
    stopped = api("stop", session, request_id="withdraw")
    assert (stopped["withdrawn_text"], stopped["acknowledgement"]) == ("now\n\nlater", "idle")
    assert api("stop", session, request_id="withdraw") == stopped
    assert api("send", session, request_id="later", wait_ms=1000)["wait"]["status"] == "aborted"
    assert not {"now", "later"} & set(pi.prompts(session))


def test_a_wait_for_the_end_of_a_run_times_out_until_it_is_stopped(pi, api, session):
    after = {"view": "status", "after_settlement": make_busy(pi, api, session)["after_settlement"]}
    assert api("read", session, wait_ms=50, **after)["wait"]["status"] == "timeout"
    api("stop", session)
    status = api("read", session, **after)
    assert (status["wait"]["status"], status["activity"]["settlement"]["aborted"]) == ("settled", True)


def test_a_run_that_was_stopped_has_no_answer(pi, api, session):
    make_busy(pi, api, session, request_id="cut-short")
    api("stop", session)
    receipt = api("send", session, request_id="cut-short", wait_ms=1000)
    assert receipt["wait"]["status"] == "aborted" and "answer" not in receipt


def test_a_replayed_stop_stops_no_later_run(pi, api):
    session = pi.create()
    api("stop", session, request_id="cold")
    make_busy(pi, api, session)
    assert api("stop", session, request_id="cold")["status"] == "skipped"
    assert not api.activity(session)["idle"]


def test_a_native_prompt_is_taken_beside_a_shell_command(api, session):
    api.begin("bash", session, command="sleep 600")
    wait_for(lambda: api.activity(session)["bash_running"])
    assert api("send", session, text="hi", mode="idle_only")["status"] == "skipped"
    assert api("send", session, text="hi")["status"] == "accepted"
    api("stop", session)


def test_bash_gives_the_output_and_the_exit_code(pi, api, session):
    ran = api("bash", session, command="pwd; exit 3")
    assert (ran["output"], ran["exitCode"]) == (f"{pi.yard.project}\n", 3)


def test_a_command_outlasts_its_wait_and_keeps_others_out(pi, api, session):
    command = "until [ -e gate ]; do sleep 0.05; done; echo through"
    early = api("bash", session, request_id="gated", command=command, timeout_ms=50)
    assert (early["status"], early["reason"], early["output_available"]) == ("unknown", "ACK_TIMEOUT", False)
    wait_for(lambda: api.activity(session)["bash_running"])
    assert api("bash", session, command="true")["reason"] == "BASH_IN_PROGRESS"
    (pi.yard.project / "gate").touch()
    wait_for(lambda: api("bash", session, request_id="gated")["output_available"])
    assert api("bash", session, request_id="gated")["output"] == "through\n"


def test_long_output_comes_in_pages_that_split_no_character(api, session):
    first = api("bash", session, request_id="paged", command="printf '😀%.0s' $(seq 300)", max_chars=401)
    rest = api("bash", session, request_id="paged", cursor=first["next_cursor"])
    assert (first["output"], rest["output"], rest["text_offset"]) == ("😀" * 200, "😀" * 100, 400)


def test_a_request_id_stands_for_one_request(api, session):
    api("bash", session, request_id="taken", command="true")
    assert api("bash", session, request_id="taken", command="other") == "REQUEST_ID_CONFLICT"
    assert api("send", session, request_id="taken") == "REQUEST_ID_CONFLICT"
    assert api("send", session, request_id="never") == "RECEIPT_NOT_FOUND"


def test_the_rest_of_a_long_answer_is_read_from_its_entry(api, session):
    long = api("send", session, text="x" * 50_000, wait_ms=60_000)
    assert (len(long["answer"]), long["answer_complete"], long["total_text_units"]) == (12_000, False, 50_006)
    place = {"entry_id": long["answer_entry_id"], "message_index": 0, "block_index": 0, "text_offset": 50_000}
    assert api("read", session, **place)["items"][0]["text"] == "x" * 6


def test_stop_cancels_a_command(api, session):
    sleeper = api.begin("bash", session, command="sleep 600")
    wait_for(lambda: api.activity(session)["bash_running"])
    api("stop", session)
    assert api.end(sleeper)["cancelled"] is True


def test_a_caller_without_a_request_id_takes_its_command_along_when_it_goes(pi, api, session):
    caller = pi.yard.start("pi", "bash", session, "sleep 600")
    wait_for(lambda: pi.yard.runs("sleep"))
    caller.kill()
    wait_for(lambda: not pi.yard.runs("sleep"))


def test_a_busy_session_is_deleted_once_and_pi_opens_it_after_a_restore(pi, api):
    session = pi.create()
    ran = api("bash", session, request_id="before", command="echo a")
    api("send", session, text="sleep 601")
    pi.await_model("sleep 601")
    process, path = pi.yard.worker(session)["child_pid"], pi.file(session)
    deleted = api("delete", session, request_id="delete")
    assert deleted["status"] == "deleted" and gone(process) and not path.exists()
    assert api("delete", session, request_id="delete") == deleted
    assert api("bash", session, request_id="before") == ran
    assert api("send", session, text="hello")["reason"] == "NOT_FOUND_OR_DENIED"

    assert pi.yard.ok("pi", "restore", deleted["restore_token"]).strip() == session
    assert api("delete", session, request_id="delete") == deleted and path.exists()
    assert pi.yard.ok("--session", path, "-p", "again", program=[BIN / "pi"]) == "echo: again\n"
    assert pi.is_unbranched(session) and pi.prompts(session) == ["sleep 601", "again"]
