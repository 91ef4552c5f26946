"""The stand-in's side of the Agent Client Protocol. It holds one session at a time."""

import json
import math
import os
import re
import sys
import threading
import time
import tomllib
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from .turn import Client, Failure, Json, Server, Turn, directives_in

_CHOICES = {"mode": ("default", "allow"), "model": ("plain", "fancy")}
_COST_OF_A_TURN = 0.01
_SCRIPT = ".stand-in.toml"
_GO_ON = "[Pipeyard]"  # how a prompt begins that asks it to go on with the one before


class Agent:
    def __init__(self, folder: str, name: str, quirks: list[str]) -> None:
        self._folder, self._name, self._quirks = folder, name, quirks
        self._client = Client()
        self._settings = {setting: choices[0] for setting, choices in _CHOICES.items()}
        self._cwd = ""
        self._history: list[str] = []
        self._servers: list[Server] = []
        self._turn: Turn | None = None
        self._busy = False
        os.makedirs(folder, mode=0o700, exist_ok=True)

    def serve(self) -> None:
        for line in sys.stdin.buffer:
            message: Json = json.loads(line)
            if "method" not in message:
                self._client.answered(message)
            elif message["method"] == "session/cancel":
                if self._turn and "deaf" not in self._quirks:
                    self._turn.cancel(end_command="keeps-commands" not in self._quirks)
            elif "id" in message:
                try:
                    self._answer(message["id"], message["method"], message.get("params", {}))
                except Failure as failure:
                    self._client.send(id=message["id"], error=failure.error)
        self._close({})

    def converse(self, conversation: str) -> None:
        """With a person, and not a client."""
        self._client.session_id, self._cwd = conversation, os.getcwd()
        print(f"The stand-in has the conversation {conversation}. Ctrl-D leaves it.", flush=True)
        for line in sys.stdin:
            text = self._keep([{"text": line.rstrip("\n")}], steering=False)
            print(f"{self._name} got: {text}", flush=True)

    def _answer(self, id: object, method: str, params: Json) -> None:
        handlers: dict[str, Callable[[Json], Json]] = {
            "initialize": self._initialize,
            "authenticate": self._authenticate,
            "session/new": self._new,
            "session/load": self._load,
            "session/resume": self._resume,
            "session/close": self._close,
            "session/set_config_option": self._configure,
            "_session/steering": self._steer,
        }
        if method == "session/prompt":
            self._prompt(id, params)
        elif method in handlers:
            self._client.send(id=id, result=handlers[method](params))
        else:
            raise Failure(-32601, "Method not found")

    def _initialize(self, _params: Json) -> Json:
        plain = "load-only" in self._quirks or "no-resume" in self._quirks
        capabilities: Json = {
            "loadSession": "no-resume" not in self._quirks,
            "sessionCapabilities": {} if plain else {"resume": {}, "close": {}},
        }
        steering = {"supported": "no-steering" not in self._quirks}
        return {
            "protocolVersion": 1,
            "agentCapabilities": capabilities,
            "authMethods": [{"id": "pretend", "name": "A pretended login"}],
            "_meta": {"steering": steering},
        }

    def _authenticate(self, params: Json) -> Json:
        if params["methodId"] == "pretend":
            self._quirks = [quirk for quirk in self._quirks if quirk != "authenticates"]
        return {}

    def _require_login(self) -> None:
        if "no-login" in self._quirks or "authenticates" in self._quirks:
            raise Failure(-32000, "Authentication required")

    def _new(self, params: Json) -> Json:
        self._require_login()
        id = os.urandom(12).hex()
        return {"sessionId": id} | self._enter(id, [], params)

    def _resume(self, params: Json) -> Json:
        self._require_login()
        id = params["sessionId"]
        try:
            with open(self._file_of(id), "rb") as file:
                history = [json.loads(line)["text"] for line in file]
        except FileNotFoundError:
            raise Failure(-32002, f"Resource not found: {id}") from None
        except (OSError, ValueError) as error:
            raise Failure(-32603, f"The conversation cannot be read: {error}") from None
        return self._enter(id, history, params)

    def _load(self, params: Json) -> Json:
        response = self._resume(params)
        for prompt in self._history:
            self._client.chunk("user_message_chunk", prompt)
            self._client.chunk("agent_message_chunk", "an earlier answer")
        return response

    def _enter(self, id: str, history: list[str], params: Json) -> Json:
        self._close({})
        self._client.session_id, self._history, self._cwd = id, history, params["cwd"]
        if "no-servers" not in self._quirks:
            self._servers = [Server(entry, self._cwd) for entry in params["mcpServers"]]
        self._report_cost()
        return self._options()

    def _close(self, _params: Json) -> Json:
        if self._turn:
            self._turn.cancel(end_command=True)
        while self._servers:
            self._servers.pop().close()
        return {}

    def _configure(self, params: Json) -> Json:
        if params["value"] not in _CHOICES.get(params["configId"], ()):
            raise Failure(-32602, "Invalid params")
        self._settings[params["configId"]] = params["value"]
        return self._options()

    def _options(self) -> Json:
        options: list[Json] = []
        for setting, current in self._settings.items():
            choices = [{"value": choice, "name": choice} for choice in _CHOICES[setting]]
            names = {"id": setting, "name": setting, "category": setting}
            options.append({**names, "type": "select", "currentValue": current, "options": choices})
        return {"configOptions": options}

    def _prompt(self, id: object, params: Json) -> None:
        text = self._keep(params["prompt"], steering=False)
        if self._busy:
            raise Failure(-32603, "A prompt came while another was running.")
        progress = f"{self._file_of(self._client.session_id)}.progress"
        at, text = self._in_hand()
        with open(progress, "wb" if at == len(self._history) - 1 else "ab"):
            pass
        self._meet_trouble()
        asks = self._settings["mode"] == "default"
        self._turn = turn = Turn(self._client, self._cwd, self._servers, self._history[:-1], asks=asks)
        turn.read_only = "read-only" in self._quirks
        self._busy = True

        def work() -> None:
            try:
                reply = {"result": turn.run(text, self._name, progress)}
            except Failure as failure:
                reply = {"error": failure.error}
            except (OSError, ValueError) as error:
                reply = {"error": Failure(-32603, f"A directive could not be followed: {error}").error}
            self._report_cost()
            self._busy = False
            self._client.send(id=id, **reply)
            if turn.afterwards:
                turn.afterwards()

        threading.Thread(target=work, daemon=True).start()

    def _in_hand(self) -> tuple[int, str]:
        """The prompt whose directives it follows now, and its place in the conversation."""
        at, script, replies = -1, "", self._replies()
        for position, prompt in enumerate(self._history):
            scripted = next((reply["do"] for reply in replies if re.search(reply["when"], prompt)), "")
            text = f"{prompt} {scripted}".removesuffix(" ")
            goes_on = prompt.startswith(_GO_ON) or ("[[then]]" in script and not directives_in(text))
            if at < 0 or not goes_on:
                at, script = position, text
        return at, script

    def _replies(self) -> list[Json]:
        """The directives that the project gives for prompts in plain words."""
        try:
            with open(os.path.join(self._cwd, _SCRIPT), "rb") as file:
                return tomllib.load(file)["reply"]
        except FileNotFoundError:
            return []
        except (OSError, ValueError, KeyError) as error:
            raise Failure(-32603, f"{_SCRIPT} cannot be read: {error!r}") from None

    def _meet_trouble(self) -> None:
        try:
            with open(os.path.join(self._folder, "trouble.json"), "rb") as file:
                trouble: Json = json.load(file)
        except FileNotFoundError:
            return
        if time.time() < trouble.get("resets_at", math.inf):
            raise Failure.of(trouble)

    def _steer(self, params: Json) -> Json:
        if not (self._busy and self._turn and self._turn.steer(_text_of(params["prompt"]))):
            return {"outcome": "promptRequired"}
        self._keep(params["prompt"], steering=True)
        return {"outcome": "injected"}

    def _keep(self, prompt: list[Any], *, steering: bool) -> str:
        text, id = _text_of(prompt), self._client.session_id
        entry = {
            "conversation": id,
            "name": self._name,
            "cwd": self._cwd,
            "pid": os.getpid(),
            "time": time.time(),
            "timestamp": datetime.now(UTC).isoformat(),
        }
        line = json.dumps(entry | {"text": text, "steering": steering}).encode() + b"\n"
        for path in (os.path.join(self._folder, "prompts.jsonl"), self._file_of(id)):
            with open(path, "ab", buffering=0) as file:  # one write, as other stand-ins append too
                file.write(line)
        self._history.append(text)
        return text

    def _file_of(self, conversation: str) -> str:
        return os.path.join(self._folder, f"conversation-{os.path.basename(conversation)}.jsonl")

    def _report_cost(self) -> None:
        cost = {"amount": _COST_OF_A_TURN * len(self._history), "currency": "USD"}
        used = sum(len(prompt.split()) for prompt in self._history)
        self._client.update("usage_update", used=used, size=1_000_000, cost=cost)


def _text_of(prompt: list[Any]) -> str:
    return "".join(block.get("text", "") for block in prompt)
