"""The utilities that bashkit lacks, or has in too weak a form. They run in the sandbox, on its files."""

import base64
import hmac
import json
import posixpath
import re
import secrets
import zlib
from argparse import SUPPRESS
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any

from bashkit import CommandContext

from ....bus import errors
from ....bus.errors import Fault
from .options import Options
from .protocol import MAX_VALUE_BYTES, check_size

Stdin = Callable[[], Awaitable[bytes]]

_DIGESTS = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512")
_GZIP_BITS = 31
_UNPACK_STEP = 256  # bytes of input, which cannot grow to more than some megabytes


async def run(command: CommandContext, stdin: Stdin) -> bytes:
    """The command's output. Raises Fault."""
    return await COMMANDS[command.name](command, stdin)


def _encoding(options: Options) -> Options:
    return options.add("--base64", action="store_true").add("--raw", action="store_true")


def _encoded(data: bytes, *, as_base64: bool, raw: bool) -> bytes:
    return data if raw else (base64.b64encode(data) if as_base64 else data.hex().encode()) + b"\n"


def _no_file(path: str) -> Fault:
    return Fault(errors.NOT_FOUND, f"There is no file {path}. A script sees only the files that it made.")


async def _content(command: CommandContext, path: str, stdin: Stdin) -> bytes:
    if path == "-":
        return await stdin()
    try:
        return command.fs.read_file(posixpath.join(command.cwd, path))
    except (RuntimeError, OSError):
        raise _no_file(path) from None


async def _hmac(command: CommandContext, stdin: Stdin) -> bytes:
    options = _encoding(Options("hmac").add("-a", "--algorithm", choices=_DIGESTS, default="sha256"))
    given = options.add("KEY").add("FILE", nargs="?", default="-").parse_args(command.argv)
    digest = hmac.digest(given.KEY.encode(), await _content(command, given.FILE, stdin), given.algorithm)
    return _encoded(digest, as_base64=given.base64, raw=given.raw)


async def _random(command: CommandContext, _: Stdin) -> bytes:
    options = _encoding(Options("random")).add("--int", nargs=2, type=int, metavar=("LOW", "HIGH"))
    given = options.add("BYTES", nargs="?", type=int, default=16).parse_args(command.argv)
    if given.int:
        low, high = given.int
        if low > high:
            options.error("LOW is above HIGH")
        return b"%d\n" % (low + secrets.randbelow(high - low + 1))
    if not 0 < given.BYTES <= MAX_VALUE_BYTES // 4:
        options.error(f"BYTES must be from 1 to {MAX_VALUE_BYTES // 4:,}")
    return _encoded(secrets.token_bytes(given.BYTES), as_base64=given.base64, raw=given.raw)


def _packing(name: str, level: int, highest: int) -> Options:
    options = Options(name).add("-d", "--decompress", action="store_true")
    options.add("-c", "--stdout", action="store_true").add("-k", "--keep", action="store_true")
    options.add("-f", "--force", action="store_true").add("-n", "-q", action="store_true", help=SUPPRESS)
    return options.add("--level", type=int, default=level, choices=range(1, highest + 1), metavar="N")


def _with_level(words: list[str]) -> list[str]:
    """argparse would take -9 for a file's name, also in -9c."""
    split = (re.fullmatch(r"-([a-z]*)(\d+)([a-z]*)", word) or word for word in words)
    return [
        part
        for word in split
        for part in ([word] if isinstance(word, str) else [f"-q{word[1]}{word[3]}", f"--level={word[2]}"])
    ]


def _unpack(data: bytes, kind: str, new_frame: Callable[[], Any], corrupt: type[Exception]) -> bytes:
    """In small steps, so that a bomb is refused before it has grown."""
    output, frame, position = bytearray(), new_frame(), 0
    try:
        while position < len(data):
            frame = new_frame() if frame.eof else frame
            step = data[position : position + _UNPACK_STEP]
            output += frame.decompress(step)
            position += len(step) - len(frame.unused_data)
            check_size(output, "The output")
    except corrupt as error:
        raise Fault(errors.SCRIPT_FAILED, f"The input is not {kind} data: {error}.") from None
    if not frame.eof:
        raise Fault(errors.SCRIPT_FAILED, f"The input ends before its {kind} data does.")
    return bytes(output)


async def _zstd(command: CommandContext, stdin: Stdin) -> bytes:
    from zstandard import ZstdCompressor, ZstdDecompressor, ZstdError

    given = _packing("zstd", 3, 19).add("FILE", nargs="?", default="-").parse_args(_with_level(command.argv))
    data = await _content(command, given.FILE, stdin)
    if given.decompress:
        return _unpack(data, "zstd", lambda: ZstdDecompressor().decompressobj(), ZstdError)
    return ZstdCompressor(given.level, write_checksum=True).compress(data)


async def _gzip(command: CommandContext, stdin: Stdin) -> bytes:
    """bashkit's own refuses whatever was packed better than 100 to 1, as logs often are."""
    options = _packing(command.name, 6, 9).add("FILE", nargs="*", default=["-"])
    given = options.parse_intermixed_args(_with_level(command.argv))
    unpacking, output = given.decompress or command.name != "gzip", b""
    for path in given.FILE:
        data = await _content(command, path, stdin)
        if unpacking:
            data = _unpack(data, "gzip", lambda: zlib.decompressobj(_GZIP_BITS), zlib.error)
        else:
            data = zlib.compress(data, given.level, _GZIP_BITS)
        if path == "-" or given.stdout or command.name == "zcat":
            output += data
            continue
        if unpacking and not path.endswith(".gz"):
            options.error(f"{path} does not end in .gz; -c prints its content")
        source = posixpath.join(command.cwd, path)
        target = source.removesuffix(".gz") if unpacking else f"{source}.gz"
        if command.fs.exists(target) and not given.force:
            raise Fault(errors.SCRIPT_FAILED, f"{target} exists already; -f replaces it.")
        command.fs.write_file(target, data)
        if not given.keep:
            command.fs.remove(source)
    return output


async def _markdown(command: CommandContext, stdin: Stdin) -> bytes:
    from markdown_it import MarkdownIt

    options = Options("markdown").add("--html", action="store_true")
    given = options.add("FILE", nargs="?", default="-").parse_args(command.argv)
    text = (await _content(command, given.FILE, stdin)).decode("utf-8-sig", errors="replace")
    renderer = MarkdownIt("commonmark", {"html": given.html}).enable(["table", "strikethrough"])
    return str(renderer.render(text)).encode()


async def _lsjson(command: CommandContext, _: Stdin) -> bytes:
    options = Options("lsjson").add("-R", "--recursive", action="store_true")
    given = options.add("PATH", nargs="?", default=".").parse_args(command.argv)
    files, top = command.fs, posixpath.normpath(posixpath.join(command.cwd, given.PATH))
    if not files.exists(top):
        raise _no_file(given.PATH)
    waiting, found = [""], []
    if (status := files.stat(top))["file_type"] != "directory":
        waiting, found = [], [(posixpath.basename(top), status)]
    while waiting:
        folder = waiting.pop()
        for entry in files.read_dir(posixpath.join(top, folder)):
            found.append((path := posixpath.join(folder, entry["name"]), entry["metadata"]))
            if given.recursive and entry["metadata"]["file_type"] == "directory":
                waiting.append(path)
    listing = [
        {
            "path": path,
            "name": posixpath.basename(path),
            "type": status["file_type"],
            "size": status["size"],
            "modified": datetime.fromtimestamp(status["modified"], UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        }
        for path, status in sorted(found, key=lambda item: item[0])
    ]
    return json.dumps(listing, ensure_ascii=False).encode() + b"\n"


COMMANDS: dict[str, Callable[[CommandContext, Stdin], Awaitable[bytes]]] = {
    "hmac": _hmac,
    "random": _random,
    "zstd": _zstd,
    "gzip": _gzip,
    "gunzip": _gzip,
    "zcat": _gzip,
    "markdown": _markdown,
    "lsjson": _lsjson,
}
