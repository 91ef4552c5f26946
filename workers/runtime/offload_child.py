"""The child process of `offload.py`. Its arguments are the modules to import before it is ready."""

import importlib
import io
import os
import pickle
import sys
from collections.abc import Iterator

import msgpack

READY = "ready"


def _answer(call: bytes, chunks: Iterator[bytes]) -> bytes:
    """A call is a pickle. The bytes of its large arguments follow it."""
    function, arguments, sizes = pickle.loads(call)
    for place, size in sizes.items():
        with io.BytesIO() as data:
            while data.tell() < size:
                data.write(next(chunks))
            arguments[place] = data.getvalue()
    try:
        return pickle.dumps((function(*arguments), None))
    except Exception as error:
        return pickle.dumps((None, error))


def _main() -> None:
    with open(os.dup(1), "wb") as answers, open(0, "rb", buffering=0) as stream:
        os.dup2(2, 1)  # a library that prints must not corrupt an answer
        for module in sys.argv[1:]:
            importlib.import_module(module)
        msgpack.pack(READY, answers)
        answers.flush()
        for call in (messages := msgpack.Unpacker(stream, max_buffer_size=0)):
            msgpack.pack(_answer(call, messages), answers)
            answers.flush()


if __name__ == "__main__":
    _main()
