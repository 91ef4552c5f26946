"""Limits, each set by the environment variable PIPEYARD_<NAME>."""

import os

from ..errors import INVALID_CONFIG, LIMIT_EXCEEDED, Fault

_MIB = 1 << 20

DEFAULTS = {
    "MAX_MESSAGE_BYTES": 128 * _MIB,
    "MAX_CONFIG_BYTES": 4 * _MIB,
    "MAX_PLAN_BYTES": 64 * _MIB,
    "MAX_JSON_DEPTH": 200,
    "MAX_INFLIGHT": 1024,
    "MAX_QUEUED": 1024,
    "MAX_WORKERS": 256,
    "MAX_STREAM_BYTES": 1024 * _MIB,
    "MAX_LOG_BYTES": _MIB,
    "KEEP_SECONDS": 7 * 24 * 3600,
    "KEEP_BYTES": 1024 * _MIB,
    "COOL_DOWN_SECONDS": 15,
    "SCRIPT_SECONDS": 30,
    "SCRIPT_COMMANDS": 500_000,
    "SCRIPT_MEMORY_BYTES": 512 * _MIB,
    "SCRIPT_OUTPUT_BYTES": _MIB,
    "SCRIPT_SANDBOXES": 32,
    "MAX_PROMPT_BYTES": 8 * _MIB,
    "MAX_ANSWER_BYTES": 8 * _MIB,
    "MAX_QUEUED_TURNS": 1000,
    "MAX_QUEUED_PROMPT_BYTES": 32 * _MIB,
    "MAX_HOPS": 16,
    "BACKOFF_SECONDS": 60,
    "HISTORY_BUFFER_BYTES": 32 * _MIB,
    "HISTORY_WAIT_SECONDS": 10,
    "FIFO_MAX_MESSAGES": 10_000,
    "FIFO_MAX_BYTES": 256 * _MIB,
}

_read: dict[str, int] = {}


def limit(name: str) -> int:
    if name not in _read:
        text = os.environ.get(f"PIPEYARD_{name}") or str(DEFAULTS[name])
        if not text.isdecimal() or int(text) == 0:
            raise Fault(INVALID_CONFIG, f"PIPEYARD_{name} must be a whole number above 0, not {text!r}.")
        _read[name] = int(text)
    return _read[name]


def exceeded(name: str, what: str) -> Fault:
    return Fault(LIMIT_EXCEEDED, f"{what} is over the limit of {limit(name):,} set by PIPEYARD_{name}.")
