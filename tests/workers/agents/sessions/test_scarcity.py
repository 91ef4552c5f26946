"""Sessions when the disk is full or unreadable, and when there is a lot of text."""

import gc
import json
import os
import resource
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from pipeyard.workers.agents.store import SessionStore
from support import wait_for
from support.crew import Crew

MIB = 1 << 20
linux = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="it limits and measures another process")


@pytest.fixture
def crew(yard):
    return Crew(yard)


@contextmanager
def full_disk(pid):
    """No file of this process can grow."""
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    yield
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


def test_a_transcript_that_cannot_be_read_for_a_while_costs_no_answer(crew, yard):
    gate = crew.occupy(name := crew.hire())
    (transcript,) = yard.state.glob("transcripts/*.jsonl")
    transcript.rename(aside := yard.folder / "aside")
    transcript.mkdir()
    gate.touch()
    yard.worker(crew.row(name)["id"], busy=False)
    transcript.rmdir()
    aside.rename(transcript)
    assert yard.ok("agent", "wait", name, "--timeout", 60) == "through\n"


@linux
def test_a_stop_that_cannot_be_stored_is_an_error_and_takes_nothing_back(crew, yard):
    gate = crew.occupy(name := crew.hire())
    crew.send(name, "queued")
    with full_disk(yard.worker("sessions")["pid"]):
        assert "STORE_FAILED" in yard.fails(1, "agent", "stop", name)
    gate.touch()
    assert yard.ok("agent", "wait", name) == "agent got: queued\n"


@linux
def test_a_turn_whose_end_cannot_be_stored_waits_and_names_the_disk(crew, yard):
    gate = crew.occupy(name := crew.hire())
    with full_disk(yard.worker("sessions")["pid"]):
        gate.touch()
        wait_for(lambda: "disk" in yard.json("agent", "read", name)[0]["turn"]["reason"])
    assert yard.ok("agent", "wait", name) == "through\n"


@linux
def test_what_a_full_disk_keeps_out_of_a_transcript_is_marked_as_a_gap(crew, yard):
    name, gate = crew.hire(), yard.folder / "gate"
    crew.send(name, f"[[wait: {gate}]] [[run: true]] [[say: through]]")
    wait_for(lambda: crew.row(name)["state"] == "running")
    with full_disk(yard.worker(crew.row(name)["id"])["pid"]):
        gate.touch()
        done = yard.run("agent", "wait", name)
    assert (done.code, done.out) == (0, "through\n") and "is missing here" in done.err


@linux
def test_a_small_turn_reads_nothing_of_earlier_prompts(crew, yard):
    def bytes_read():
        return psutil.Process(yard.worker("sessions")["pid"]).io_counters().read_chars

    name = crew.hire("--token-budget", 10**9)
    for _ in range(3):
        yard.ok("agent", "send", name, "--wait", stdin=f"[[say: read]]{'x' * 4 * MIB}")
    before = bytes_read()
    crew.ask(name, "small")
    assert bytes_read() - before < MIB


def test_a_queued_prompt_is_not_part_of_the_record_that_each_step_stores(crew, yard):
    crew.occupy(name := crew.hire())
    yard.ok("agent", "send", name, stdin="x" * MIB)
    with yard.entered():
        assert len(repr(SessionStore().open_turns())) < 10_000


def test_reading_a_prompt_leaves_nothing_in_memory(crew, yard):
    crew.occupy(crew.hire())
    with yard.entered():
        store = SessionStore()
        (record,) = store.open_turns()
        gc.collect()
        before = len(gc.get_objects())
        assert {store.text(record, most=6) for _ in range(5000)} == {"[[wait"}
        assert len(gc.get_objects()) - before < 1000


def test_what_waits_for_a_session_is_bounded_in_bytes(crew, yard):
    yard.env["PIPEYARD_MAX_QUEUED_PROMPT_BYTES"] = "1000"
    crew.occupy(name := crew.hire())
    crew.send(name, "x" * 600)
    assert "PIPEYARD_MAX_QUEUED_PROMPT_BYTES" in yard.fails(1, "agent", "send", name, "y" * 600)
    assert yard.ok("agent", "stop", name) == "x" * 600 + "\n"


def test_an_answer_over_the_limit_is_cut_and_says_so(crew, yard):
    yard.env["PIPEYARD_MAX_ANSWER_BYTES"] = "1000"
    done = yard.run("agent", "send", crew.hire(), "x" * 5000, "--wait", "--json")
    turn = json.loads(done.out)
    assert (done.code, turn["state"], len(turn["answer"])) == (1, "cut", 1000)
    assert "PIPEYARD_MAX_ANSWER_BYTES" in turn["reason"]


def test_endless_input_is_refused(crew, yard):
    with open("/dev/zero", "rb") as endless:
        sender = yard.start("agent", "send", crew.hire(), stdin=endless, stdout=subprocess.DEVNULL)
        assert "PIPEYARD_MAX_PROMPT_BYTES" in sender.communicate(timeout=60)[1].decode()


@linux
def test_a_session_is_refused_in_a_folder_whose_name_is_not_utf8(crew, yard):
    (folder := yard.project / os.fsdecode(b"caf\xe9")).mkdir()
    assert "not UTF-8" in yard.fails(2, "agent", "create", "w", "--kind", "plain", cwd=folder)
