import json
import random

import pytest

from pipeyard.workers.distill import distill

REF = "0123456789ab"
WORDS = ["parse", "error", "fail", "retry", "socket", "cache", "panic", "timeout", "lease", "queue", "shard"]


def noise(style, count, seed=1):
    """Passing output that is full of alarming words."""
    pick = random.Random(seed).sample
    lines = []
    for number in range(count):
        words = " ".join(pick(WORDS, 4))
        name = words.title().replace(" ", "")
        lines += {
            "provoked": [f"=== RUN   Test{name}", f"Error: {words}", f"--- PASS: Test{name} (0.01s)"],
            "warnings": [f"src/{name}.cc:{number}:4: warning: unused {words}", f"  {number} | int error;"],
            "names": [f"test handles FAIL {words} ... ok", f"  ✓ reports error: {words} (3 ms)"],
        }[style]
    return "\n".join(lines) + "\n"


FRAMES = "".join(f"\tat org.example.Layer{n}.run(Layer{n}.java:{n})\n" for n in range(60))
FAILURES = {
    "go": ("    quorum_test.go:31: members = 3, want 2\n--- FAIL: TestQuorumShrinks (0.00s)\n", ""),
    "go build": ("store/wal.go:41:9: undefined: syncDir\nFAIL\texample.com/store [build failed]\n", ""),
    "rust": ("thread 'carry' panicked at src/lib.rs:8:5:\nassertion `left == right` failed\n  left: 3\n", ""),
    "linker": ("main.cc:(.text+0xf): undefined reference to `open_wal()'\n", ""),
    "maven": (
        "[ERROR] LedgerTest.loadsRates <<< ERROR!\njava.lang.IllegalStateException: no rates\n",
        FRAMES + "Caused by: java.net.ConnectException: rates.internal\n",
    ),
}


@pytest.mark.parametrize("style", ["provoked", "warnings", "names"])
@pytest.mark.parametrize("tool", FAILURES)
def test_an_early_failure_survives_noise(tool, style):
    failure, trace = FAILURES[tool]
    result = distill(noise(style, 100) + failure + trace + noise(style, 500, 2), ref=REF, budget=2500)
    assert failure in result
    assert all(line in result for line in trace.splitlines()[-1:])


def test_a_flood_of_one_error_leaves_room_for_another():
    flood = [f"src/m{n}.py:{n}: error: Module has no attribute 'a{n}'\n" for n in range(6000)]
    flood[3111] = "src/odd.py:7: error: Incompatible return value\n"
    result = distill("".join(flood), ref=REF, budget=2000)
    assert flood[0] in result
    assert flood[3111] in result


@pytest.mark.parametrize(
    "summary", ["OK (5 tests)", "12 passed, 3 errors", "Failed!  - Failed: 3, Passed: 9"]
)
def test_the_summary_and_the_ending_are_kept(summary):
    trailing = "".join(f"removing layer {n}\n" for n in range(400))
    result = distill(noise("names", 200) + summary + "\n" + trailing + "bye\n", ref=REF, budget=1000)
    assert f"\n{summary}\n" in result
    assert result.endswith("\nbye\n")


def test_an_odd_line_is_kept_without_any_keyword():
    text = "copied chunk\n" * 3000 + "voltage sagged on rail B\n" + "copied chunk\n" * 3000
    assert "\nvoltage sagged on rail B\n" in distill(text, ref=REF, budget=600)


def test_runner_decoration_is_dropped_and_declared():
    stamp = "2026-03-01T10:00:00.1234567Z "
    lines = ["step"] * 300 + ["\x1b[31merror\x1b[0m: disk full"] + ["step"] * 300
    result = distill("\ufeff" + "".join(f"{stamp}{line}\r\n" for line in lines), ref=REF, budget=600)
    assert "Dropped throughout: colour codes, timestamps." in result
    assert "\nerror: disk full\n" in result
    assert "2026" not in result


def test_a_focus_on_a_time_keeps_timestamps():
    text = "".join(f"2026-03-01T10:{n // 60:02}:{n % 60:02}.000Z tick\n" for n in range(900))
    assert "2026-03-01T10:07:31.000Z tick" in distill(text, ref=REF, budget=600, focus="10:07:31")


def test_focus_outranks_failures():
    text = "".join(f"error: widget {n} broke\nserved tenant-{n} quickly\n" for n in range(900))
    assert "tenant-417 " not in distill(text, ref=REF, budget=600)
    assert "served tenant-417 quickly" in distill(text, ref=REF, budget=600, focus="Tenant-417")


def test_a_failure_inside_one_huge_line():
    result = distill("all is well " * 9000 + "fatal error: disk full " + "all is well " * 9000, ref=REF)
    assert "disk full" in result
    assert "[… part of line 1]" in result


def test_a_progress_bar_is_one_line():
    bar = "".join(f"fetched {n}/5000\r" for n in range(5000))
    result = distill(f"{bar}error: connection reset\n" + "idle\n" * 900, ref=REF, budget=700)
    assert "error: connection reset\n" in result
    assert "[… part of line 1]" in result
    assert "\r" not in result


def test_json_lines_are_a_log():
    records = [json.dumps({"level": "info", "n": n}) for n in range(900)]
    records[400] = json.dumps({"level": "error", "msg": "lease lost"})
    assert f"\n{records[400]}\n" in distill("\n".join(records), ref=REF, budget=700)
