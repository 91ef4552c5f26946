"""Transcripts of a person and an agent: what was asked, and how it ended."""

import re
from collections import Counter

from ..page import first_after, last_before
from ..rows import Rows
from .cues import Cue
from .markdown import TOOL_CALL
from .notes import Note

_USER = "user|human|you|usuario|usuário|utilisateur|benutzer|nutzer|пользователь|用户|用戶|ユーザー|사용자"
_AGENT = (
    "assistant|agent|ai|model|claude|codex|gemini|chatgpt|copilot|cursor|asistente|assistente|assistent"
    "|ассистент|助手|アシスタント|어시스턴트"
)
_TOOL = r"tool(?:[ _]\w+)?|system"
_CLOCK = r"(?:[\d-]{5,10}[ T])?\d\d:\d\d(?::\d\d)?"


def _speaker(names: str) -> str:
    """As in `User: `, `## User`, `**User**` and `[user]`."""
    name = rf"(?i:{names})(?: \([^)\n]{{1,40}}\))?"
    framed = (
        rf"(?:#{{1,4}} (?:[^\w\s]{{1,2}} )?|[*_]{{2,3}}){name}:?[*_]{{0,3}}(?::|(?= *\n))|[\[<]{name}[\]>]"
    )
    return rf"(?:\[{_CLOCK}\] )?(?:{framed}|\*\*{name}:\*\*|(?![a-z]){name}[:\uff1a])"


# The forms with a clock are those of `pipeyard agent read`.
_ASKS = re.compile(rf"\n(?:{_speaker(_USER)}|user: |{_CLOCK} \S+ to \S+(?=\n))")
_ANSWERS = re.compile(rf"\n(?:{_speaker(_AGENT)}|assistant: |{_CLOCK} [^\s:]+(?=\n  \S)|[⏺●] )")
_QUOTED_ASKS = re.compile(r"\n[>\u276f] ")  # Claude Code's export, in which the agent's turns have a dot.
_REQUEST = re.compile(r"\s*+\S++ ++\S|\s*+[^\0-\x7f]|\n")  # Unlike the `User: runner` of a log.
_TOOLS = re.compile(rf"\n{_speaker(_TOOL)}")
_TO_DO = re.compile(r"^\W{0,8}?(?:\[[ xX~]\] |[☐☒☑◻◼])", re.MULTILINE)
# In characters: how much of the end of the last turn counts as its answer, and how much of an earlier one.
_LAST_WORDS = 12_000
_ANSWER = 1000


def asking(text: str) -> re.Pattern[str] | None:
    """What starts a turn of the user's, if this is a transcript. `text` is its start and a sample of the rest."""
    text = "\n" + text
    if not _ANSWERS.search(text):
        return None
    if any(_REQUEST.match(text, found.end()) for found in _ASKS.finditer(text, 0, 2000)):
        return _ASKS
    return _QUOTED_ASKS if _QUOTED_ASKS.search(text, 0, 2000) and re.search(r"\n[⏺●] \w+\(", text) else None


class Chat:
    def __init__(self, rows: Rows, asks: re.Pattern[str]) -> None:
        self.asked = rows.matching(asks)
        self._answered = set(rows.matching(_ANSWERS))
        self.turns = sorted({*self.asked, *self._answered, *rows.matching(_TOOLS)})

    def rank(self, note: Note, scores: list[float]) -> list[float]:
        """The user's words and the agent's last come first. What it said on the way is shown only with those."""
        turns = [last_before(self.turns, unit.rows.start + 1) for unit in note.units]
        said = [index for index, turn in enumerate(turns) if turn in self._answered]
        to_dos = [index for index in said if _TO_DO.search(note.texts[index])]
        calls = {index for index in said if _is_call(note, index, turns[index])}
        worded = sorted({*said} - calls - {*to_dos})
        if not worded:
            return scores
        last = _last_message(note, worded, turns, calls)
        final = {*last, *_standing(note, to_dos, turns, last)}
        asked, own, seen = set(self.asked), set(worded), set[str]()
        taken: Counter[int] = Counter()
        ranked = scores.copy()
        for index, turn in enumerate(turns):
            recency, text, found = index / len(turns), note.texts[index].strip(), note.cues[index]
            if turn in asked:
                taken[turn] += 1
                note.stale.discard(index)
                ranked[index] += (8 + 2 * (recency + (turn == self.asked[0]))) / taken[turn] ** 0.5 - 1
            elif index in final:
                note.stale.discard(index)
                ranked[index] += 4 + 4 * (index == last[0])
            else:
                following = first_after(self.turns, turn, turn)
                is_answer = (
                    following in asked
                    and note.document.rows.length(range(note.units[index].rows.stop, following)) < _ANSWER
                )
                is_progress = found & (Cue.OPEN | Cue.CURRENT) and not is_answer and not found & Cue.FORBIDDEN
                if index < last[0] and (index not in own or is_progress or text in seen):
                    note.stale.add(index)
                note.link(index, last[:1])
                ranked[index] += recency - 4 + 3 * is_answer
            seen.add(text)
        return ranked


def _is_call(note: Note, index: int, turn: int) -> bool:
    """Under a dot, all that follows a call is its output."""
    return bool(TOOL_CALL.match(note.texts[index]) or TOOL_CALL.match(note.document.rows[turn]))


def _last_message(note: Note, worded: list[int], turns: list[int], calls: set[int]) -> list[int]:
    """One turn may hold hours of work. Then its answer is what follows its last call, or else its end."""
    rows, end = note.document.rows, worded[-1]
    call = max((index for index in calls if index < end), default=-1)
    last = [index for index in worded if index > call and turns[index] == turns[end]]
    start = rows.offset(note.units[end].rows.start) - _LAST_WORDS
    return [index for index in last if rows.offset(note.units[index].rows.start) >= start]


def _standing(note: Note, to_dos: list[int], turns: list[int], last: list[int]) -> list[int]:
    """A list of to-dos is out of date once there is another, or a report that the work is done."""
    newest = to_dos[-1:]
    for index in reversed(to_dos[:-1]):
        if index + 1 == newest[-1] or (index > last[0] and turns[index] == turns[last[0]]):
            newest.append(index)
    is_reported = any(note.cues[index] & Cue.DONE for index in last)
    return [index for index in newest if index > last[0] or not is_reported]
