"""The clients of a fault run. Each request leaves a trace that can be counted afterwards."""

import json
import queue
import random
import re
import subprocess
import threading
import time

from .history import GRACE, Attempt, History

TIMEOUT = 10
KINDS = {"tool": 40, "pipe": 20, "put": 20, "get": 16, "send": 4, "turn": 5, "handoff": 5}
UNCERTAIN = ("cut", "OUTCOME_UNKNOWN", "DEADLINE")


class Client:
    """An agent on `pipeyard serve`, which starts a new one when that is killed; now and then, a script."""

    def __init__(self, name, seed, yard, owner, sessions, history: History):
        self.name, self.rng = name, random.Random(f"{seed}/{name}")
        self._yard, self._owner, self._sessions, self._history = yard, owner, sessions, history
        self._count = 0
        self.adapter = None
        self.stopped_for = 0.0  # seconds, in all

    def _tool_call(self, kind, name):
        effect = str(self._yard.folder / "effects" / name)
        if kind == "tool":
            arguments = {"path": effect, "seconds": len(name) % 3 * 0.04}
            return "pipe_call_tool", {
                "server": f"flaky{sum(name.encode()) % 2}",
                "tool": "append",
                "arguments": arguments,
            }
        if kind == "pipe":
            return "pipe_run", {"pipe_name": "mark", "input_text": effect}
        # A stand-in takes its time over this, so that later prompts find it busy.
        prompt, receiver = f"[[sleep: 0.15]] {name}", self._sessions.receiver_of(name)
        if kind == "turn":
            return "agent_send", {"name": receiver, "text": prompt}
        if kind == "handoff":
            return "pipe_agent_handoff", {"output": prompt, "to_agent": receiver, "deliver": True}
        if kind == "send":
            return "pi_send", {
                "session_id": receiver,
                "request_id": name,
                "text": name,
                "mode": "queue",
                "wait_ms": 4000,
            }
        return f"fifo_{kind}", {"name": "q"} | ({"text": name} if kind == "put" else {})

    def _over_mcp(self, attempt):
        if not self.adapter or self.adapter.process.poll() is not None:
            self.adapter = self._yard.serve("--owner", self._owner)
        meta = {"pipeyard/timeout_ms": TIMEOUT * 1000}
        request_id = attempt.name if attempt.has_id else None
        try:
            begun = self.adapter.begin(*self._tool_call(attempt.kind, attempt.name), request_id, **meta)
            result = self.adapter.answer_to(begun, timeout=TIMEOUT + 4 * GRACE)["result"]
        except (AssertionError, OSError, ValueError):
            self.adapter.process.wait()
            return "cut", ""
        except queue.Empty:
            return "silence", ""
        text = result["content"][0]["text"]
        if attempt.kind == "turn" and "turn" in result.get("structuredContent", {}):
            return "ok", text  # it is in the inbox, even if a replay tells that it has since been interrupted
        if result.get("isError"):
            return re.match(r"[A-Z_]*", text)[0] or "wrong", text
        if attempt.kind == "send" and (status := json.loads(text)["status"]) != "accepted":
            return "OUTCOME_UNKNOWN" if status == "unknown" else status, text
        return "ok" if attempt.kind not in (
            "tool",
            "pipe",
        ) or text.strip().lower() == "appended" else "wrong", text

    def _from_shell(self, attempt):
        effect = self._yard.folder / "effects" / attempt.name
        process = self._yard.start("run", "mark", "--timeout", TIMEOUT)
        try:
            out, err = process.communicate(str(effect).encode(), TIMEOUT + 4 * GRACE)
        except subprocess.TimeoutExpired:
            return "silence", ""
        code = re.match(r"pipeyard: ([A-Z_]+)", err.decode())
        return "ok" if out == b"APPENDED\n" else code[1] if code else "wrong", err.decode()

    def attempt(self, kind, name, has_id=True, *, shell=False):
        attempt, started = Attempt(kind, name, has_id, TIMEOUT), time.monotonic() - self.stopped_for
        attempt.outcome, attempt.text = self._from_shell(attempt) if shell else self._over_mcp(attempt)
        attempt.seconds = time.monotonic() - self.stopped_for - started
        self._history.attempts.append(attempt)
        return attempt

    def request(self, kind=None):
        """One new request. With an ID it is asked again after doubt, and sometimes for no reason."""
        rng = self.rng
        kind = kind or rng.choices(list(KINDS), list(KINDS.values()))[0]
        self._count += 1
        name, has_id = f"{kind}-{self.name}-{self._count}", kind in ("get", "send") or rng.random() < 0.7
        attempt = self.attempt(kind, name, has_id, shell=kind == "pipe" and not has_id and rng.random() < 0.3)
        if has_id and (attempt.outcome in UNCERTAIN or rng.random() < 0.1):
            attempt = self.attempt(kind, name)
        return attempt

    def work(self, until: threading.Event):
        while not until.is_set():
            if self.request().outcome not in ("ok", "EMPTY"):
                time.sleep(0.2)  # or quick refusals would use up the run
