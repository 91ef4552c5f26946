"""The warm image, from which workers are forked."""

import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from support import flaky, gone, wait_for
from support.releases import copied_yard

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or bool({"SIMULATE_MACOS", "START_WORKERS_BY_EXEC"} & os.environ.keys()),
    reason="workers start by exec",
)


def image_of(yard):
    return psutil.Process(yard.status()["supervisor"]["image_pid"])


def started(yard, name):
    """The worker of a server that has answered."""
    yard.ok("tool", name, "where", "--no-input")
    return psutil.Process(yard.worker(name)["pid"])


def is_forked(worker):
    return worker.cmdline()[0].startswith("pipeyard mcp")


@pytest.fixture(autouse=True)
def _two_servers(yard):
    yard.configure(servers={"one": flaky(env={"API_KEY": "${API_KEY:-none}"}), "two": flaky("--stubborn")})


def test_a_forked_worker_is_a_process_of_its_own_under_the_supervisor(yard):
    one, two = started(yard, "one"), started(yard, "two")
    assert is_forked(one) and one.ppid() == yard.supervisor().pid and os.getsid(one.pid) == one.pid
    one.kill()
    yard.worker("one", state="ready", generation=2)
    assert yard.worker("two", state="ready", generation=1)["pid"] == two.pid


def test_the_image_has_no_thread_and_holds_nothing_of_the_supervisors(yard):
    started(yard, "one")
    image = image_of(yard)
    wait_for(lambda: image.num_fds() == 4)  # its link to the supervisor, and /dev/null
    assert image.num_threads() == 1 and not image.open_files()


def test_no_secret_of_a_caller_is_in_the_image(yard):
    def holds(process, secret):
        regions = (line.split() for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines())
        spans = [[int(end, 16) for end in span.split("-")] for span, rights, *_ in regions if "w" in rights]
        with open(f"/proc/{process.pid}/mem", "rb", buffering=0) as memory:
            return any(secret in os.pread(memory.fileno(), end - start, start) for start, end in spans)

    yard.env["API_KEY"] = "sk-a-secret-of-the-first-caller"
    worker = started(yard, "one")
    try:
        found = [holds(process, yard.env["API_KEY"].encode()) for process in (worker, image_of(yard))]
    except PermissionError:
        pytest.skip("may not read another process's memory")
    assert found == [True, False]


@pytest.mark.parametrize("sig", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_image_costs_no_worker_and_is_replaced(yard, sig):
    one, image = started(yard, "one"), image_of(yard)
    image.send_signal(sig)
    wait_for(lambda: gone(image.pid) or image.status() == psutil.STATUS_STOPPED)
    assert is_forked(started(yard, "two")) and image_of(yard) != image and gone(image.pid)
    assert started(yard, "one") == one


def test_the_image_ends_with_a_supervisor_that_is_killed(yard):
    yard.ok("up")
    image = image_of(yard)
    yard.supervisor().kill()
    wait_for(lambda: gone(image.pid))


def test_a_changed_install_replaces_the_image(tmp_path_factory):
    with copied_yard(tmp_path_factory) as (yard, package):
        yard.configure(servers={"one": flaky()})
        worker = started(yard, "one")
        with (package / "workers/mcp/relay/worker.py").open("a") as source:
            source.write(f"open({str(yard.folder / 'new code ran')!r}, 'w').close()\n")
        worker.kill()  # no command follows, as that would replace the whole supervisor
        assert is_forked(psutil.Process(yard.worker("one", state="ready", generation=2)["pid"]))
        assert (yard.folder / "new code ran").exists()


def test_workers_start_by_exec_when_that_is_asked_for(yard):
    yard.env["PIPEYARD_START"] = "exec"
    assert not is_forked(started(yard, "one")) and yard.status()["supervisor"]["image_pid"] is None


def test_workers_start_by_exec_when_no_image_works(yard):
    yard.hide_module("setproctitle")
    assert not is_forked(started(yard, "one"))
