"""The child process of `offload.py`. Its arguments are the modules to import before it is ready."""

import importlib
import os
import pickle
import sys
from typing import BinaryIO

READY = b"!"
LENGTH_BYTES = 8


def _answer(calls: BinaryIO, length: int) -> bytes:
    function, arguments, streamed = pickle.loads(calls.read(length))
    for place, size in streamed.items():
        arguments[place] = calls.read(size)
    try:
        return pickle.dumps((function(*arguments), None))
    except Exception as error:
        return pickle.dumps((None, error))


def _main() -> None:
    with open(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # a library that prints must not corrupt an answer
        for module in sys.argv[1:]:
            importlib.import_module(module)
        answers.write(READY)
        answers.flush()
        while length := int.from_bytes(sys.stdin.buffer.read(LENGTH_BYTES)):
            answer = _answer(sys.stdin.buffer, length)
            answers.writelines([len(answer).to_bytes(LENGTH_BYTES), answer])
            answers.flush()


if __name__ == "__main__":
    _main()
