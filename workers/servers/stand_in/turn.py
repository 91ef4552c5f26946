"""What the stand-in does for one prompt, and its lines to the client and to MCP servers."""

import itertools
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

Json = dict[str, Any]
_NAMES = "sleep|wait|hang|say|think|history|run|ask|insist|call|expand|cut|end|fail|limit|spend|crash|late|background|then"
_DIRECTIVE = re.compile(rf"\[\[({_NAMES})(?:: ?(.*?))?\]\](?!\])", re.DOTALL)
_QUOTED = re.compile(r"^<(task|diff)>$.*?^</\1>$", re.DOTALL | re.MULTILINE)  # as a job does for a reviewer
_REFERENCE = re.compile(r"^\[Handoff .*?\bref ([\w-]+)", re.MULTILINE)
_POLL_SECONDS = 0.01
_LATE_SECONDS = 0.03


class Failure(Exception):
    def __init__(self, code: int, message: str) -> None:
        self.error: Json = {"code": code, "message": message}

    @classmethod
    def of(cls, trouble: Json) -> "Failure":
        code = -32000 if trouble["cause"] == "login" else -32603
        failure = cls(code, f"The stand-in has met trouble: {trouble['cause']}.")
        failure.error["data"] = trouble
        return failure


def directives_in(prompt: str) -> list[tuple[str, str]]:
    return _DIRECTIVE.findall(_QUOTED.sub("", prompt))


def _line(message: Json) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"


class Client:
    def __init__(self) -> None:
        self.session_id = ""
        self._writing = threading.Lock()
        self._ids = itertools.count()
        self._answers: SimpleQueue[Json] = SimpleQueue()

    def send(self, **message: object) -> None:
        with self._writing:
            sys.stdout.buffer.write(_line(message))
            sys.stdout.buffer.flush()

    def update(self, kind: str, /, **fields: object) -> None:
        update = {"sessionUpdate": kind, **fields}
        self.send(method="session/update", params={"sessionId": self.session_id, "update": update})

    def chunk(self, kind: str, text: str) -> None:
        self.update(kind, content={"type": "text", "text": text})

    def tell_state(self, state: str) -> None:
        """As Claude tells of a turn that no prompt began."""
        message = {"type": "system", "subtype": "session_state_changed", "state": state}
        self.send(method="_claude/sdkMessage", params={"sessionId": self.session_id, "message": message})

    def permits(self, tool_call: Json) -> bool:
        kinds = ("allow_always", "allow_once", "reject_once")
        options = [{"optionId": f"option-{kind}", "name": kind, "kind": kind} for kind in kinds]
        params = {"sessionId": self.session_id, "toolCall": tool_call, "options": options}
        self.send(id=next(self._ids), method="session/request_permission", params=params)
        outcome = self._answers.get().get("result", {}).get("outcome", {})
        return outcome.get("optionId", "").startswith("option-allow")

    def answered(self, message: Json) -> None:
        self._answers.put(message)


class Server:
    """A stdio MCP server. It starts at once, as with real agents, but is greeted only when it is needed."""

    def __init__(self, entry: Json, cwd: str) -> None:
        self.name: str = entry["name"]
        env = {**os.environ, **{variable["name"]: variable["value"] for variable in entry["env"]}}
        argv = [entry["command"], *entry["args"]]
        try:
            self._process = subprocess.Popen(
                argv, cwd=cwd, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        except OSError as error:
            raise Failure(-32603, f"The MCP server {self.name} did not start: {error}") from None
        self._ids = itertools.count()
        self._greeted = False

    def _send(self, **message: object) -> None:
        assert self._process.stdin
        self._process.stdin.write(_line(message))
        self._process.stdin.flush()

    def ask(self, method: str, params: Json) -> Json:
        if not self._greeted:
            self._greeted = True
            info = {"name": "stand-in", "version": "1"}
            self.ask("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info})
            self._send(method="notifications/initialized")
        self._send(id=(id := next(self._ids)), method=method, params=params)
        for line in self._process.stdout or ():
            message: Json = json.loads(line)
            if "method" not in message and message.get("id") == id:
                if "error" in message:
                    return {"isError": True, "content": [{"text": message["error"]["message"]}]}
                return message["result"]
        raise Failure(-32603, f"The MCP server {self.name} has ended.")

    def offers(self, tool: str) -> bool:
        return any(listed["name"] == tool for listed in self.ask("tools/list", {}).get("tools", []))

    def close(self) -> None:
        self._process.terminate()
        self._process.wait()


class Turn:
    read_only = False

    def __init__(
        self, client: Client, cwd: str, servers: list[Server], earlier: list[str], *, asks: bool
    ) -> None:
        self._client, self._cwd, self._servers, self._earlier, self._asks = (
            client,
            cwd,
            servers,
            earlier,
            asks,
        )
        self._cancelled = threading.Event()
        self._command: subprocess.Popen[bytes] | None = None
        self._leaves_command = False
        self._said: list[str] = []
        self._spent = 0
        self.afterwards: Callable[[], None] | None = None  # what it does once it has ended the turn
        self._steering: list[str] | None = []  # None once it is too late
        self._steering_lock = threading.Lock()

    def run(self, prompt: str, name: str, progress: str) -> Json:
        """The file `progress` has a byte for each directive of the prompt that has been begun."""
        directives: list[tuple[str, str]] = directives_in(prompt)[os.path.getsize(progress) :]
        if prompt.lstrip().startswith("/"):
            directives = [("say", f"{name} ran the command {prompt.split()[0]}")]
        reason = self._follow_all(directives, prompt, progress)
        with self._steering_lock:
            steering, self._steering = self._steering or [], None
        if self._cancelled.is_set():
            reason = "cancelled"
        if reason != "cancelled":
            if not self._said:
                self._say(f"{name} got: {_DIRECTIVE.sub('', prompt).strip()}")
            for text in steering:
                self._say(f"\nsteered: {text}")
        read, written = len(prompt.split()) + self._spent, len("".join(self._said).split())
        usage = {"inputTokens": read, "outputTokens": written, "totalTokens": read + written}
        return {"stopReason": reason or "end_turn", "usage": usage}

    def _follow_all(self, directives: list[tuple[str, str]], prompt: str, progress: str) -> str | None:
        for at, (directive, value) in enumerate(directives):
            with open(progress, "ab") as file:
                file.write(b".")
            if directive == "then":
                break
            if directive == "late":
                self.afterwards = partial(self._say_late, value)
            elif directive == "background":
                call = self._begin_tool(value, "execute", {"command": value})
                self.afterwards = partial(self._go_on_after, call, directives[at + 1 :], prompt)
                self._say("It runs in the background.")
                break
            elif (reason := self._follow(directive, value, prompt)) or self._cancelled.is_set():
                return reason
        return None

    def _say_late(self, text: str) -> None:
        time.sleep(_LATE_SECONDS)
        self._say(text)

    def _go_on_after(self, call: Json, directives: list[tuple[str, str]], prompt: str) -> None:
        self._execute(call)
        self._client.tell_state("running")
        with suppress(Failure):
            self._follow_all(directives, prompt, os.devnull)
        self._client.tell_state("idle")

    def steer(self, text: str) -> bool:
        with self._steering_lock:
            if self._steering is not None:
                self._steering.append(text)
            return self._steering is not None

    def cancel(self, *, end_command: bool) -> None:
        self._leaves_command = not end_command
        self._cancelled.set()
        if end_command:
            self._end_command()

    def _end_command(self) -> None:
        if self._command and self._command.returncode is None:
            with suppress(OSError):
                os.killpg(self._command.pid, signal.SIGKILL)

    def _follow(self, directive: str, value: str, prompt: str) -> str | None:
        """The stop reason, if the turn ends here."""
        match directive:
            case "sleep":
                self._cancelled.wait(float(value))
            case "wait":
                self._wait_until(lambda: os.path.exists(os.path.join(self._cwd, value)))
            case "hang":
                self._cancelled.wait()
            case "say":
                self._say(value)
            case "think":
                self._client.chunk("agent_thought_chunk", value)
            case "history":
                self._say("\n".join(_DIRECTIVE.sub("", earlier).strip() for earlier in self._earlier))
            case "run" | "ask" | "insist":
                return self._shell(value, directive)
            case "call":
                tool, _, arguments = value.partition(" ")
                self._say(self._call(tool, json.loads(arguments or "{}")))
            case "expand":
                originals = [self._call("pipe_expand", {"ref": ref}) for ref in _REFERENCE.findall(prompt)]
                self._say("\n".join(originals) or "There is no reference to expand.")
            case "cut":
                return "max_tokens"
            case "end":
                return value
            case "limit":
                raise Failure.of({"cause": "usage_limit", "resets_at": time.time() + float(value)})
            case "spend":
                self._spent += int(value)
                usage = {"inputTokens": int(value), "outputTokens": 0, "totalTokens": int(value)}
                self._client.update(
                    "agent_message_chunk", content={"type": "text", "text": ""}, _meta={"usage": usage}
                )
            case "fail":
                raise Failure(-32603, value or "It was told to fail.")
            case _:
                print("It was told to crash.", file=sys.stderr, flush=True)
                os._exit(70)
        return None

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition() and not self._cancelled.wait(_POLL_SECONDS):
            pass

    def _say(self, text: str) -> None:
        self._said.append(text)
        self._client.chunk("agent_message_chunk", text)

    def _begin_tool(self, title: str, kind: str, arguments: Json) -> Json:
        call = {"toolCallId": os.urandom(6).hex(), "title": title, "kind": kind, "rawInput": arguments}
        self._client.update("tool_call", status="in_progress", **call)
        return call

    def _end_tool(self, call: Json, output: str, *, failed: bool) -> None:
        content = [{"type": "content", "content": {"type": "text", "text": output}}]
        status = "failed" if failed else "completed"
        self._client.update("tool_call_update", toolCallId=call["toolCallId"], status=status, content=content)

    def _shell(self, command: str, directive: str) -> str | None:
        call = self._begin_tool(command, "execute", {"command": command})
        if (directive != "run" and self._asks and not self._client.permits(call)) or self.read_only:
            self._end_tool(call, "Permission was refused.", failed=True)
            if directive == "insist" or self._cancelled.is_set():
                return "cancelled"
            self._say("refused")
            return None
        if (output := self._execute(call)) is not None:
            self._say(output)
        return None

    def _execute(self, call: Json) -> str | None:
        """The command's output, unless the turn was stopped."""
        # As with real agents, a command leaves the agent's process group.
        self._command = process = subprocess.Popen(
            ["/bin/sh", "-c", call["rawInput"]["command"]],
            cwd=self._cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        outputs: list[bytes] = []
        threading.Thread(target=lambda: outputs.append(process.communicate()[0]), daemon=True).start()
        self._wait_until(lambda: bool(outputs))
        if outputs:
            output = outputs[0].decode(errors="replace").strip()
            self._end_tool(call, output, failed=process.returncode != 0)
            return output
        if not self._leaves_command:
            self._end_command()
            process.wait()
            self._end_tool(call, "", failed=True)
        return None

    def _call(self, tool: str, arguments: Json) -> str:
        call = self._begin_tool(tool, "other", arguments)
        # The last server also gets a call of a tool that none lists.
        listing = (server for server in self._servers[:-1] if server.offers(tool))
        if not self._servers:
            self._end_tool(call, output := "There is no MCP server.", failed=True)
            return output
        result = next(listing, self._servers[-1]).ask("tools/call", {"name": tool, "arguments": arguments})
        output = "\n".join(block.get("text", "") for block in result.get("content", []))
        self._end_tool(call, output, failed=bool(result.get("isError")))
        return output
