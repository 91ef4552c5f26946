"""Says what a tool call would do, for the person who is asked about it."""

import difflib
import json
import re
import shlex
from itertools import islice, product

from ....bus.codec import Json, as_list, as_object, is_list
from ....bus.contracts.approvals import Question
from .tools import Tool, text_of

_CHANGES = ("edit", "delete", "move")
_REMARKS = ("description", "justification", "timeout")  # members of a command's input that change nothing
_GEMINI_FOLDER = re.compile(r"\[.*?\]")  # it gives no input, and begins its note with where a command runs
_LONGEST_COMPARED = 5000  # lines, as comparing can take their square
_LONGEST_COVERED = 2000
_MOST_ANSWERS = 256  # four questions with four choices each, which is the most that Qwen allows


def question_of(tool: Tool, choices: list[str], default: str) -> Question:
    """This blocks, if there are long files to compare."""
    blocks = list(map(as_object, as_list(tool.fields.get("content"))))
    diffs = [block for block in blocks if block.get("type") == "diff"]
    note = "\n".join(filter(None, (text_of(block.get("content")) for block in blocks)))
    places = [*map(as_object, as_list(tool.fields.get("locations"))), *diffs]
    shown: Json = {"title": tool.title, "tool": tool.name, "input": tool.input}
    question = Question(
        target="",
        kind="permission",
        reason="The agent asks to use a tool.",
        arguments=shown | ({"note": note} if note and note not in tool.input.values() else {}),
        command=_command_of(tool),
        paths=list(dict.fromkeys(str(place["path"]) for place in places if place.get("path"))),
        diff="".join(map(_unified, diffs)),
        choices=choices,
        default=default,
        needs_answer=not default,
    )
    if choices == [default] and tool.name != "switch_mode":
        covered = _the_like_of(tool, question, note)
        question.always = covered if len(covered) <= _LONGEST_COVERED else ""
    return question


def answers_to(tool: Tool) -> dict[str, dict[str, str]]:
    """Qwen puts its model's questions as a request with one option, Submit. These are the ways to answer, by name."""
    questions = map(as_object, as_list(as_object(tool.fields.get("_meta")).get("qwenQuestions")))
    labels = [
        [str(as_object(o).get("label")) for o in as_list(question.get("options"))] for question in questions
    ]
    ways = islice(product(*labels), _MOST_ANSWERS) if labels else ()
    return {" / ".join(way): {str(index): label for index, label in enumerate(way)} for way in ways}


def _command_of(tool: Tool) -> str:
    if tool.name != "execute":
        return ""
    command = tool.input.get("command") or tool.title
    return shlex.join(map(str, command)) if is_list(command) else str(command)


def _unified(diff: Json) -> str:
    old, new = (str(diff.get(side) or "").splitlines(keepends=True) for side in ("oldText", "newText"))
    path = str(diff.get("path"))
    if max(len(old), len(new)) > _LONGEST_COMPARED:
        lines = [*(f"-{line}" for line in old), *(f"+{line}" for line in new)]
    else:
        lines = list(difflib.unified_diff(old, new))[2:]
    heading = f"--- {'/dev/null' if diff.get('oldText') is None else path}\n+++ {path}\n"
    return heading + "".join(line.removesuffix("\n") + "\n" for line in lines)


def _the_like_of(tool: Tool, question: Question, note: str) -> str:
    """Later calls for which this gives the same words are covered by an approval for always."""
    if tool.name.startswith("mcp__"):
        return f"every call of {tool.name}"
    if tool.name in _CHANGES:
        return f"every {tool.name} of {shlex.join(sorted(question.paths))}" if question.paths else ""
    if not question.command:
        return f"{tool.name} {_quoted(tool.title)} with {_quoted(tool.input or note)}"
    rest = {key: value for key, value in tool.input.items() if key not in ("command", *_REMARKS)}
    folder = None if tool.input else _GEMINI_FOLDER.match(note)
    setting = f" with {_quoted(rest)}" if rest else f" {folder[0]}" if folder else ""
    return f"the command {_quoted(question.command)}{setting}"


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
