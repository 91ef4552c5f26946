"""A tool's answer as text for a program, with a warning for all that text cannot carry."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

from .. import codec
from ..codec import Json, as_list, as_object, is_list, is_object, to_json
from ..errors import TOOL_FAILED, Fault
from ..operation import Response
from . import mcp
from .mcp import Verdict

_WHERE = "`pipeyard tool --json` shows"


def output_of(response: Response[Verdict], what: str, say: Callable[[str], None] | None = None) -> str:
    """Raises Fault if the tool failed. `say` hears what is left out."""
    result = codec.loads(response.blob)
    if response.value.error:
        raise Fault(TOOL_FAILED, f"{what} answered {mcp.error_text(result)}")
    return text_in(result, response.value, what, say)


def text_in(result: object, verdict: Verdict, what: str, say: Callable[[str], None] | None) -> str:
    text, warnings = _split(result)
    text, exact = codec.well_formed(text)
    if not exact:
        warnings.append("gave text that is not valid Unicode. Those parts show as U+FFFD.")
    if say:
        for remark in verdict.remarks():
            say(f"warning: {what}: {remark}")
        for warning in warnings:
            say(f"warning: {what} {warning}")
    if as_object(result).get("isError"):
        raise Fault(TOOL_FAILED, f"{what} failed: {text}")
    return text


def _split(given: object) -> tuple[str, list[str]]:
    result = as_object(given)
    blocks, structured = as_list(result.get("content")), result.get("structuredContent")
    texts = [_text_of(block) for block in blocks]
    kept = [text for text in texts if text is not None]
    if not kept and structured is None:
        if blocks:
            return to_json(blocks), [
                "gave no text, so its blocks are shown as JSON. `pipeyard tool --save` makes files."
            ]
        understood = is_object(given) and result.keys() <= _USUAL_KEYS and not result.get("content")
        return "" if understood else to_json(given), []
    text, warnings = "\n".join(kept) if kept else to_json(structured), list[str]()
    kinds = Counter(
        str(as_object(b).get("type")) for b, found in zip(blocks, texts, strict=True) if found is None
    )
    if kinds:
        counts = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
        warnings.append(
            f"also gave blocks that are not text ({counts}). {_WHERE} them, and --save makes files."
        )
    if kept and adds_to(text, structured):
        warnings.append(f"also gave structured content that is not in its text. {_WHERE} it.")
    return text, warnings


_USUAL_KEYS = {"content", "structuredContent", "isError", "resultType", "_meta"}


def _text_of(given: object) -> str | None:
    if isinstance(given, str):
        return given
    block: Json = as_object(given)
    text = block.get("text", as_object(block.get("resource")).get("text", block.get("uri")))
    return text if text is None or isinstance(text, str) else to_json(text)


def adds_to(text: str, structured: object) -> bool:
    """Whether structured content says more than the text. Most servers give the same twice."""
    for value in islice(_values(structured), 50):
        spellings = (
            (value, to_json(value)[1:-1]) if isinstance(value, str) else (to_json(value).removesuffix(".0"),)
        )
        if not any(spelling in text for spelling in spellings):
            return not _is_json_of(text, structured)
    return False


def _is_json_of(text: str, structured: object) -> bool:
    try:
        parsed = codec.loads(codec.to_bytes(text))
    except ValueError:
        return False
    return structured in (parsed, {"result": parsed})


def _values(value: object) -> Iterator[object]:
    if is_object(value) or is_list(value):
        for member in value.values() if is_object(value) else as_list(value):
            yield from _values(member)
    elif value is not None and not isinstance(value, bool):
        yield value
