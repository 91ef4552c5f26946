"""What a run writes about itself: log lines, its manifest, and tees."""

import json
import os
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import IO, Any

from ...bus import errors
from ...bus.codec import Json
from ...bus.errors import Fault
from ...bus.system import launch
from ...bus.system.spool import Spool
from ..config.loader import Config
from ..config.model import Logging, Node, Pipe
from ..runtime.secrets import MASK, Redactor, is_secret_name


def _now() -> str:
    return datetime.now(UTC).isoformat()


def _file_name(text: str) -> str:
    return re.sub(r"[^\w-]", "_", text)


def _opened(config: Config, path: str, mode: str) -> IO[Any]:
    """A stranger's link could lead our writing to a file that runs, such as ~/.bashrc. Raises OSError."""
    path = config.context.path(path)
    if config.context.confined:
        raise OSError("no file is written for a session in a sandbox")
    if config.is_foreign and path.startswith(config.project + os.sep) and os.path.realpath(path) != path:
        raise OSError(f"{path} is reached by a link of a project that is not trusted")
    with launch.callers_umask(config.context.env):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return open(path, mode)


def tee(config: Config, node: Node, data: Spool, tool: str) -> None:
    assert node.tee
    path = node.tee.path.replace("{iso_date}", _now()[:10]).replace(
        "{tool_name}", _file_name(tool or "unknown")
    )
    try:
        with _opened(config, path, "ab" if node.tee.mode == "append" else "wb") as file:
            file.writelines(data.chunks())
            file.write(f"\n--- [Context-Pipe: Tee @ {node.label} | {_now()}] ---\n".encode(errors="replace"))
    except (OSError, ValueError) as error:
        raise Fault(errors.STORE_FAILED, f"could not write its tee: {error}") from None


class Record:
    def __init__(
        self,
        pipe: Pipe,
        env: dict[str, str],
        trigger: str,
        manifest: str | None,
        verbose: bool,
        say: Callable[[str], None],
    ) -> None:
        logging = pipe.logging or Logging()
        self._pipe, self._env, self._trigger, self._say = pipe, env, trigger, say
        self._manifest = manifest or pipe.manifest
        self._logs = verbose or (
            bool(env.get("PIPE_LOG_LEVEL")) if logging.enabled is None else logging.enabled
        )
        self._entries = verbose or (logging.level or env.get("PIPE_LOG_LEVEL", "").lower()) == "verbose"
        self._prefix = logging.prefix or env.get("PIPE_LOG_PREFIX") or "[PIPE]"
        self._fields = logging.fields
        self._started, self._clock = _now(), 0.0
        self._steps: list[Json] = []
        self._size = 0

    @property
    def wanted(self) -> bool:
        """Whether every node's sizes must be known, which rules out streaming."""
        return bool(self._logs or self._manifest)

    def _log(self, mark: str, **fields: str) -> None:
        shown = {"trigger": self._trigger and f"trigger:{self._trigger}", **fields}
        self._say(" ".join([self._prefix, mark, *filter(None, (shown.get(name) for name in self._fields))]))

    def entering(self, node: Node, data: Spool) -> None:
        if self.wanted:
            self._clock, self._size = time.monotonic(), data.characters()
            if self._logs and self._entries:
                self._log("→", node=node.label, tokens=f"~{self._size // 4} tokens")

    def left(self, node: Node, outcome: Spool | Fault, **details: object) -> None:
        if not self.wanted:
            return
        ok = isinstance(outcome, Spool)
        step: Json = {
            "index": len(self._steps) + 1,
            "cmd": node.label,
            "ok": ok,
            "status": int(not ok),
            **details,
        }
        if isinstance(outcome, Spool):
            step |= {"inputSize": self._size, "outputSize": outcome.characters()}
        else:
            step["error"] = outcome.message
        self._steps.append(step)
        if self._logs:
            tokens = f"~{self._size // 4} → ~{step['outputSize'] // 4} tokens" if ok else ""
            timing = f"{(time.monotonic() - self._clock) * 1000:.0f} ms"
            self._log("✓" if ok else "✗", node=node.label, tokens=tokens, timing=timing)

    def finish(self, config: Config, variables: dict[str, str], output: Spool | None) -> None:
        if not self._manifest:
            return
        context = config.context
        # A node may have printed a secret, so the whole text is masked, not only the variables.
        redactor = Redactor.of(self._env | variables)
        manifest = {
            "pipe": self._pipe.name,
            "vars": {name: MASK if is_secret_name(name) else v for name, v in variables.items()},
            "startedAt": self._started,
            "completedAt": _now(),
            "status": "pass" if output else "fail",
            "finalOutput": redactor.text(output.head(4000))[:2000] if output else "",
            "steps": self._steps,
        }
        stem = f".pipe_cache/{_file_name(self._pipe.name)}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
        path, copy = context.path(f"{stem}.json" if self._manifest == "auto" else self._manifest), 1
        while self._manifest == "auto" and os.path.exists(path):  # two runs in one second
            copy += 1
            path = context.path(f"{stem}-{copy}.json")
        try:
            with _opened(config, path, "w") as file:
                file.write(redactor.text(json.dumps(manifest, indent=2)))
        except (OSError, ValueError) as error:
            self._say(f"warning: the manifest was not written: {error}")
