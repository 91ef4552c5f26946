"""References within a tool's JSON Schema."""

from urllib.parse import unquote

from ...bus.codec import Json, as_object, is_list, is_object


def resolve_ref(root: Json, ref: str) -> Json | None:
    """What a `$ref` points at. None if that is in another document, or is not there."""
    if ref != "#" and not ref.startswith("#/"):
        return None
    target: object = root
    for part in unquote(ref).split("/")[1:]:
        key = part.replace("~1", "/").replace("~0", "~")
        if is_list(target) and key.isdecimal() and int(key[:18]) < len(target):
            target = target[int(key[:18])]
        elif is_object(target) and key in target:
            target = target[key]
        else:
            return None
    return as_object(target)
