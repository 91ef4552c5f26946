"""The images, sounds and files in a tool's result, written to a folder."""

import base64
import binascii
import itertools
import mimetypes
import os
import re

from ...bus import errors
from ...bus.codec import Json, as_list, as_object
from ...bus.errors import Fault


def prepare(folder: str) -> None:
    """Before the call, so that a folder that cannot be written does not cost its result."""
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise Fault(errors.INVALID_ARGUMENT, f"Cannot make the folder {folder}: {error.strerror}.") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise Fault(errors.INVALID_ARGUMENT, f"Cannot write in the folder {folder}.")


def save_blocks(result: Json, folder: str, tool: str) -> Json:
    """The result, with the path of its new file in place of each binary block. No file is overwritten."""
    blocks = as_list(result.get("content"))
    return result | {"content": [_saved(block, folder, tool) for block in blocks]} if blocks else result


def _saved(block: object, folder: str, tool: str) -> object:
    holder = as_object(as_object(block).get("resource", block))
    encoded = holder.get("data", holder.get("blob"))
    if not isinstance(encoded, str):
        return block
    try:
        data = base64.b64decode(encoded + "==")
    except (binascii.Error, ValueError):
        return block  # it is then reported like any block that is not text
    # The server chooses no part of the path but, through the type, its ending.
    stem = re.sub(r"[^\w-]", "_", tool, flags=re.ASCII)[:60]
    ending = mimetypes.guess_extension(str(holder.get("mimeType")).partition(";")[0]) or ".bin"
    names = (os.path.join(folder, f"{stem}-{number}{ending}") for number in itertools.count(1))
    while True:
        try:
            with open(path := next(names), "xb") as file:
                file.write(data)
            return {"type": "text", "text": path}
        except FileExistsError:
            continue
        except OSError as error:
            cause = f"The tool ran, but its result could not be saved in {folder}: {error.strerror}."
            raise Fault(errors.STORE_FAILED, cause) from None
