"""An MCP server on stdio. Its arguments are the folders from which files may be copied."""

import base64
import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterator

from ....bus import VERSION, codec, errors
from ....bus.codec import Json, as_object
from ....bus.contracts import mcp
from ....bus.errors import Fault
from ....bus.system import launch
from ....bus.system.repositories import is_within
from . import NAME, TERMINAL_KEY

_MAX_BYTES = 8 << 20
_MAX_ENCODED = 100_000
_TOOLS = {
    "clipboard_copy": ("text", "Copy text to the user's clipboard."),
    "clipboard_copy_file": (
        "path",
        "Copy a text file's content to the user's clipboard, without reading it.",
    ),
}


def _utilities() -> Iterator[list[str]]:
    if os.environ.get("WAYLAND_DISPLAY"):
        yield ["wl-copy"]
    if os.environ.get("DISPLAY"):
        yield ["xclip", "-selection", "clipboard"]
        yield ["xsel", "--clipboard", "--input"]
    yield ["pbcopy"]
    yield ["termux-clipboard-set"]


def _copy(data: bytes, *, has_terminal: bool) -> Json:
    # On X11 and Wayland the utility stays to own the selection, so it must not end with this server.
    env = os.environ | launch.INDEPENDENT
    quiet, failures = subprocess.DEVNULL, ""
    for argv in _utilities():
        try:
            if shutil.which(argv[0]):
                subprocess.run(
                    argv,
                    input=data,
                    stdout=quiet,
                    stderr=quiet,
                    env=env,
                    start_new_session=True,
                    timeout=5,
                    check=True,
                )
                return mcp.text_result(f"Copied {len(data):,} bytes with {argv[0]}.")
        except (OSError, subprocess.SubprocessError):
            failures += f"{argv[0]} failed. "
    if not has_terminal:
        fix = "Install wl-copy, xclip or xsel, or call from Pi's TUI."
        raise Fault(
            errors.UNAVAILABLE, f"{failures}There is no working clipboard utility and no terminal. {fix}"
        )
    if len(encoded := base64.b64encode(data).decode()) > _MAX_ENCODED:
        most = f"{_MAX_ENCODED:,} base64 characters ({_MAX_ENCODED * 3 // 4:,} bytes)"
        raise Fault(errors.LIMIT_EXCEEDED, f"{failures}A terminal takes at most {most}. Nothing was copied.")
    said = (
        f"Sent {len(data):,} bytes to the terminal as OSC 52. Terminals do not say whether they accept that."
    )
    return mcp.text_result(failures + said) | {"_meta": {TERMINAL_KEY: encoded}}


def _read(path: str, roots: list[str]) -> bytes:
    try:
        resolved = os.path.realpath(os.path.expanduser(path))
        if not any(is_within(resolved, root) for root in roots):
            raise Fault(errors.DENIED, f"{path} is outside the allowed folders ({', '.join(roots)}).")
        if not stat.S_ISREG(os.stat(resolved).st_mode):
            raise Fault(errors.INVALID_ARGUMENT, f"{path} is not a regular file.")
        with open(resolved, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise Fault(errors.NOT_FOUND, f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    if b"\0" in data:
        raise Fault(errors.INVALID_ARGUMENT, f"{path} is not a text file.")
    return data


def _call(params: Json, roots: list[str]) -> Json:
    if (name := str(params.get("name"))) not in _TOOLS:
        raise errors.unknown("tool", name, _TOOLS)
    key = _TOOLS[name][0]
    if not isinstance(value := as_object(params.get("arguments")).get(key), str):
        raise Fault(errors.INVALID_ARGUMENT, f"{name} needs the string {key}.")
    data = _read(value, roots) if key == "path" else value.encode(errors="replace")
    if not 0 < len(data) <= _MAX_BYTES:
        raise Fault(
            errors.INVALID_ARGUMENT, f"The text must have 1 to {_MAX_BYTES:,} bytes. Nothing was copied."
        )
    return _copy(data, has_terminal=as_object(params.get("_meta")).get(TERMINAL_KEY) is True)


def _answer(method: object, params: Json, roots: list[str]) -> Json:
    match method:
        case "initialize":
            info = {"name": f"pipeyard-{NAME}", "version": VERSION}
            return {
                "result": {
                    "protocolVersion": mcp.LEGACY[0],
                    "capabilities": {"tools": {}},
                    "serverInfo": info,
                }
            }
        case "ping":
            return {"result": {}}
        case "tools/list":
            tools = [
                {
                    "name": name,
                    "description": about,
                    "inputSchema": {
                        "type": "object",
                        "properties": {key: {"type": "string"}},
                        "required": [key],
                    },
                }
                for name, (key, about) in _TOOLS.items()
            ]
            return {"result": {"tools": tools}}
        case "tools/call":
            try:
                return {"result": _call(params, roots)}
            except Fault as fault:
                return {"result": mcp.text_result(str(fault), error=True)}
        case _:
            return {"error": mcp.RpcError(mcp.METHOD_NOT_FOUND, "Method not found").error}


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        if "id" in (message := as_object(codec.loads(line))) and "method" in message:
            answer = _answer(message["method"], as_object(message.get("params")), sys.argv[1:])
            sys.stdout.buffer.write(codec.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}) + b"\n")
            sys.stdout.buffer.flush()
