"""Reading the text files that people write."""

import os
import re
import stat

from ..codec import is_utf16
from ..errors import INVALID_CONFIG, Fault
from .limits import exceeded, limit


def read_text(path: str, bound: str = "MAX_CONFIG_BYTES") -> str:
    """A config file's text, with LF line ends."""
    try:
        # Non-blocking, so that a named pipe in a file's place cannot hang us.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise Fault(INVALID_CONFIG, f"{path} is not a regular file.")
            data = file.read(limit(bound) + 1)
    except OSError as error:
        raise Fault(INVALID_CONFIG, f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > limit(bound):
        raise Fault(INVALID_CONFIG, exceeded(bound, f"The size of {path}").message)
    try:
        return re.sub(r"\r\n?", "\n", data.decode("utf-16" if is_utf16(data) else "utf-8-sig"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Fault(INVALID_CONFIG, f"{path}:{line}: this is not UTF-8. Save the file as UTF-8.") from None
