"""The history through crashes, shutdowns, a journal that is stuck, and changes of its settings."""

import json
import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support import flaky, wait_for
from support.history import fields, history, stored_bytes
from support.waiting import gone


@pytest.fixture(autouse=True)
def _configured(yard):
    echo = {"type": "mcp", "server": "f", "tool": "fail", "input_key": "text"}
    yard.configure(servers={"f": flaky(env={"API_KEY": "configured-secret"})}, pipes={"broken": [echo]})


def set_history(yard, value):
    yard.write(yard.folder / "yard/pipes.json", {"history": value})


def test_a_crash_leaves_a_gap_and_the_call_in_flight_as_unknown(yard):
    client = yard.mcp("--server", "f")
    client.failure("fail", {"text": "configured-secret"})
    client.begin("append", {"path": str(yard.folder / "ran"), "seconds": 60})
    wait_for(lambda: b"f.append" in stored_bytes(yard))
    assert b"configured-secret" not in stored_bytes(yard)
    os.kill(pid := yard.status()["supervisor"]["pid"], signal.SIGKILL)
    wait_for(lambda: gone(pid))

    records = history(yard)
    assert fields(records, "kind", "target", "outcome") == [
        ("tool", "f.fail", "failed"),
        ("tool", "f.append", "unknown"),
        ("gap", "", "unknown"),
    ]
    assert "were lost" in records[0]["reason"] and "without warning" in records[2]["reason"]
    assert "may be missing" in yard.json("usage")["notices"][0]


def test_a_shutdown_loses_nothing_and_a_follower_waits_for_the_next_supervisor(yard):
    yard.ok("tool", "f", "echo", "--arg", "text=before")
    yard.ok("down")
    assert list(yard.state.glob("history/*")) == []
    follower = yard.start("history", "-f", "--json", "--kind", "tool")
    assert json.loads(follower.stdout.readline())["arguments"] == {"text": "before"}
    yard.ok("down")
    assert yard.status()["supervisor"] is None
    yard.ok("tool", "f", "echo", "--arg", "text=after")
    assert json.loads(follower.stdout.readline())["arguments"] == {"text": "after"}


def test_a_long_poll_that_is_on_record_does_not_hold_up_a_shutdown(yard):
    yard.starts_warm = False  # so that the caller is a client of its own
    yard.start("fifo", "get", "box", "--wait", 3000)
    wait_for(lambda: b"fifo:box" in stored_bytes(yard))
    pid = yard.status()["supervisor"]["pid"]
    yard.ok("down", "--timeout", 3000)
    wait_for(lambda: gone(pid))


def test_a_stuck_journal_holds_up_no_call_and_what_is_dropped_is_counted(yard):
    yard.env["PIPEYARD_HISTORY_BUFFER_BYTES"] = "30000"
    client = yard.mcp("--server", "f")
    assert history(yard) == []
    os.kill(pid := yard.worker("history")["pid"], signal.SIGSTOP)
    for n in range(150):
        client.text("echo", {"text": str(n)})
    os.kill(pid, signal.SIGKILL)

    records = history(yard, "--kind", "tool")
    calls, gaps = [r for r in records if r["kind"] == "tool"], [r for r in records if r["kind"] == "gap"]
    assert calls[0]["arguments"] == {"text": "0"} and calls[-1]["arguments"] is None
    assert len(calls) + sum(int(gap["reason"].split()[0]) for gap in gaps) >= 150 > len(calls)
    assert "running" not in {call["outcome"] for call in calls}


def test_settings_apply_at_once_and_a_misspelt_one_stores_nothing_until_it_is_mended(yard):
    client = yard.mcp("--server", "f")
    set_history(yard, {"argumnets": False})
    client.text("echo", {"text": "private"})
    done = yard.run("history", "--json")
    assert done.out == "" and "Did you mean 'arguments'?" in done.err
    set_history(yard, {"arguments": False})
    assert fields(history(yard), "target", "arguments") == [("f.echo", None)]

    set_history(yard, False)
    client.text("where")
    assert "History is turned off" in yard.run("usage").err
    wait_for(lambda: b"f.where" not in stored_bytes(yard))
    set_history(yard, True)
    client.text("big", {"size": 1})
    assert fields(history(yard), "target", "reason") == [
        ("f.echo", ""),
        ("", "History was turned off."),
        ("f.big", ""),
    ]
    assert b"private" not in stored_bytes(yard)


def test_records_go_out_as_spans_without_being_asked_for(yard):
    spans = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["content-length"]))
            )
            spans.extend(s for r in request.resource_spans for scope in r.scope_spans for s in scope.spans)
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yard.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        yard.env |= {"OTEL_BSP_SCHEDULE_DELAY": "100", "PIPEYARD_HISTORY_WAIT_SECONDS": "1"}
        yard.fails(1, "run", "broken", stdin="a configured-secret")
        wait_for(lambda: len(spans) == 2, 60)
        server.shutdown()

    call, pipe = spans
    assert (call.name, pipe.name) == ("tool f.fail", "pipe pipe:broken")
    assert (call.trace_id, call.parent_span_id, pipe.parent_span_id) == (pipe.trace_id, pipe.span_id, b"")
    assert call.status.message == "a [secret]" and "configured-secret" not in str(spans)


def test_without_the_extra_the_history_says_how_to_get_spans(yard):
    yard.hide_module("opentelemetry")
    yard.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = "http://127.0.0.1:9"  # never reached, with no exporter
    yard.fails(1, "run", "broken", stdin="text")
    assert "pipx install --force '.[otel]'" in yard.run("history").err
