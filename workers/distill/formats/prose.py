"""Distil prose: what the focus asks about, what a reader cannot do without, then what says most in each section."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, islice

from ..focus import Focus
from ..page import Page, Request, last_before
from ..ranking import STOP_WORDS, words
from ..rows import LABEL, Rows
from ..scan import sample, spread
from ..tasks import subject
from .chats import Chat, asking
from .markdown import Document
from .notes import ESSENTIAL, Note
from .rarity import Column, rare_places

_CONCLUDING = re.compile(
    r"^[\W\d]*+(?:\w++ ){0,3}(?:conclu|summary|recommend|decision|verdict|finding|abstract|takeaway|next steps|tl;dr)"
    r"|结论|总结|摘要",
    re.IGNORECASE,
)
_CUES = (
    *("in conclusion", "conclusion:", "in summary", "to sum up", "in short", "we conclude", "we recommend"),
    *("i recommend", "recommendation:", "root cause", "bottom line", "tl;dr", "decision:"),
)
# Images, the targets of links, and tags.
_MARKUP = re.compile(
    r"!\[[^\]\n]*+\]|\[[^\[\]\n]*+(?=\]\(#)|\]\([^)\s]*+\)|^\[[^\]\n]*+\]: \S++|https?://\S++|<[^<>\n]*+>",
    re.MULTILINE,
)
# What a list item or a heading starts with, after any number, and a short value after a label.
_TAG = re.compile(r"\s*+(?:[-*+]|\d+[.)]|(#+)) [\W\d]*+(\w+)")
_LABELLED = re.compile(r"(\w+)\**:[* `]++(\w+)\W*(?:$|[|,;)])", re.MULTILINE)
# Parsing and ranking are slow, so a longer text is read in windows that add up to about this size.
_READ_CHARACTERS = 160_000
_READ_ROWS = 4000
_WINDOWS = 80
# How far a match lends weight, in characters, and how much. People who talk stay longer on a subject.
_WRITTEN_REACH = {150: 0.7, 1000: 0.5}
_SPOKEN_REACH = {600: 12.0}
_FAINT_MATCH = 0.1
_UNIT_COST = 20  # Characters that a unit costs beyond its own, in markers.
_TASK_SHARE = 0.2  # Of the budget: what a task may claim even when all the rest is essential.
_NAMES = 100  # Characters in which a marker names sections.
_LONGEST_NAME = 40
_MARKDOWN = re.compile(r"^#{1,6} |^\s*+[-*] |`\w", re.MULTILINE)


class ProsePage(Page):
    def __init__(self, document: Document, request: Request, dropped: Iterable[str] = ()) -> None:
        super().__init__(document.rows, request, list(dropped))
        self.document = document
        self._links: dict[int, list[int]] = {}
        self._stale: set[int] = set()

    def follow(self, note: Note) -> None:
        """Before any row is added: show no unit without those that qualify it, and no stale one by chance."""
        units = note.units
        for index, others in note.links.items():
            self._links[units[index].rows.start] = [row for other in others for row in units[other].rows]
        self._stale = {row for index in note.stale for row in units[index].rows}

    def needs(self, row: int) -> Iterable[int]:
        return chain(self.document.needs(row), self._links.get(row, ()))

    def gap(self, rows: range) -> str:
        shown = super().gap(rows)
        return shown if shown.startswith("[…") or self._stale.isdisjoint(rows) else self.markers(rows)

    def markers(self, rows: range) -> str:
        names = self._sections(rows)
        before, bracket, after = super().markers(rows).rpartition("]\n")
        return before + (f": {names}" if names and before[-1:].isdigit() else "") + bracket + after

    def part_marker(self, line: int) -> str:
        return "[…] "  # Sentences are omitted often, and the markers nearby give the line.

    def _sections(self, rows: range) -> str:
        """The names of the sections that start in some rows. A speaker is none."""
        document = self.document
        names: dict[str, None] = {}
        for row in islice(document.outermost(rows), 20):
            if last_before(document.turns, row + 1) != row and (name := _shortened(document.title(row))):
                if names and len("; ".join(names | {name: None})) > min(_NAMES, self.budget // 16):
                    return "; ".join([*names, "…"])
                names[name] = None
        return "; ".join(names)


def _shortened(title: str) -> str:
    cut = title[:_LONGEST_NAME]
    return title if title == cut else (cut.rpartition(" ")[0] or cut).rstrip(" ,:;(-—") + "…"


def fit_prose(text: str, request: Request) -> str:
    document = Document(Rows(text, request.budget, sentences=True), request.budget)
    document.find_landmarks()
    asks = asking(f"{text[:16_000]}\n{sample(text)}".replace("\r", "").lstrip("\n"))
    if chat := asks and Chat(document.rows, asks):
        document.turns = chat.turns
    for window in windows(document, request, chat.asked if chat else ()):
        document.read(window)
    return fill(ProsePage(document, request), request, chat)


def windows(document: Document, request: Request, prompts: Sequence[int] = ()) -> list[range]:
    """The stretches of rows that are worth reading closely: all, unless the text is very long."""
    rows = document.rows
    scale = max(1, request.budget // 20_000)
    affordable = scale * min(_READ_ROWS, len(rows) * _READ_CHARACTERS // rows.size)
    if len(rows) <= affordable:
        return [range(len(rows))]
    size = max(4, affordable // _WINDOWS)
    concluding = [row for row in spread(document.headings, 20_000) if _CONCLUDING.search(rows[row])]
    cued = [row for cue in _CUES for row in rows.holding(cue, any_case=True)[-1:]]
    asked = list(request.focus.rows(rows))[: _WINDOWS // 2]
    starts = [0, size, len(rows) - size, *concluding[-4:], *(row - size // 2 for row in (*asked, *cued))]
    starts += spread(prompts, _WINDOWS // 2)
    starts += [len(rows) - size * count for count in (2, 3)]
    starts += spread(
        document.headings if len(document.headings) > _WINDOWS else range(len(rows)),
        max(2, _WINDOWS - len(starts)),
    )
    found: list[range] = []
    for start in sorted(max(0, start) for start in starts):
        end = min(len(rows), start + size)
        start = max(start - size, rows.line_start(start))
        if found and start <= found[-1].stop:
            start = found.pop().start
        found.append(range(start, rows.whole_line(end - 1).stop))
    return found


def fill(page: ProsePage, request: Request, chat: Chat | None = None) -> str:
    document, rows = page.document, page.rows
    texts = [rows.text(unit.rows) for unit in document.units]
    speakers = Counter(found[0] for found in map(LABEL.match, texts) if found)
    turns = [count for count in speakers.values() if count > 3]
    is_talk = not chat and len(turns) > 1 and sum(turns) > max(len(texts) / 8, 10 * len(document.headings))
    bags = [
        set(words(_MARKUP.sub(" ", LABEL.sub("", text, 1) if is_talk else text))) - STOP_WORDS
        for text in texts
    ]
    substance = _substance(texts, bags)
    if is_talk:
        _fill_meeting(page, request.focus, texts, substance)
    else:
        _fill_written(page, request, Note(document, texts, bags), substance, chat)
    if not any(unit.rows.start in page for unit in document.units):
        page.take_rows(range(len(rows)))  # There are only headings, or no unit fits.
    return page.render()


def _fill_meeting(page: ProsePage, focus: Focus, texts: list[str], substance: list[float]) -> None:
    """People say "don't" and "next" all the time, so only what they talk about counts."""
    spans = [unit.rows for unit in page.document.units]
    if focus:
        matches = focus.passages(texts, _SPOKEN_REACH)
        matches = [match * worth**0.25 for match, worth in zip(matches, substance, strict=True)]
        page.take(spans[index] for index in _best_first(matches, _FAINT_MATCH * max(matches, default=0)))
    page.take((spans[index] for index in _concluding(texts)), 0.1)
    page.take(spans[index] for index in _best_first(substance))


def _fill_written(
    page: ProsePage, request: Request, note: Note, substance: list[float], chat: Chat | None
) -> None:
    texts, focus = note.texts, request.focus
    scores = note.scores(substance, opening=page.budget // 16)
    scores = chat.rank(note, scores) if chat else scores
    scores = [score - 10 * (not _is_worded(text)) for score, text in zip(scores, texts, strict=True)]
    page.follow(note)

    def take(indexes: Iterable[int], share: float = 1.0) -> None:
        page.take((note.units[index].rows for index in indexes if index not in note.stale), share)

    marked_up = sum(bool(_MARKDOWN.search(text)) for text in texts) + len(page.document.headings)
    is_note = chat or marked_up > len(texts) / 8
    if is_note and not request.is_task and _is_order(focus.phrase):
        focus = Focus(subject(focus.phrase))
    elif not request.is_task:
        page.take(note.units[index].rows for index in _matching(focus, note))
        focus = Focus("")
    unusual = [] if chat else _unusual(page.rows, texts, note.headings)
    if is_note:
        take(_best_first(scores, ESSENTIAL), page.room / page.budget - _TASK_SHARE)
        take(_asked(focus, note))
        take(unusual, 0.03)
    else:
        take(_concluding(texts), 0.1)
        take(unusual, 0.2)
        take(_best_first(scores, ESSENTIAL), 0.2)
        take(_matching(focus, note))
    take(_best_first(scores))
    if all(unit.rows.start in page or index in note.stale for index, unit in enumerate(note.units)):
        page.take(note.units[index].rows for index in sorted(note.stale, reverse=True) if not chat)


def _best_first(scores: list[float], least: float = -math.inf) -> list[int]:
    return sorted(
        (index for index, score in enumerate(scores) if score > least), key=lambda index: -scores[index]
    )


def _concluding(texts: list[str]) -> list[int]:
    """The last first."""
    found = [index for index, text in enumerate(map(str.lower, texts)) if any(cue in text for cue in _CUES)]
    return found[::-1]


def _is_order(focus: str) -> bool:
    """Whether a focus is a task in all but name, and neither a question nor just the words to look for."""
    if focus.endswith(("?", "\uff1f")) or len(words(focus)) < 2:
        return False
    return focus.endswith((".", "!", "\u3002")) or words(subject(focus)) != words(focus)


def _matching(focus: Focus, note: Note) -> list[int]:
    """The units that match, or whose neighbours or heading do, best first."""
    if not focus:
        return []
    titles = sorted({*note.headings} - {-1})
    named = dict(zip(titles, focus.scores(list(map(note.document.title, titles))), strict=True))
    passages = zip(focus.passages(note.texts, _WRITTEN_REACH), note.headings, strict=True)
    scores = [score + 0.3 * named.get(heading, 0) ** 2 for score, heading in passages]
    return _best_first(scores, _FAINT_MATCH * max(scores, default=0))


def _asked(about: Focus, note: Note) -> list[int]:
    """The units that a task is about, best first. One word of many, or one that is everywhere, is chance."""
    if not about:
        return []
    titles = {
        row: note.document.title(row) if row >= 0 and not note.document.is_title(row) else ""
        for row in set(note.headings)
    }
    texts = [f"{titles[heading]} {text}" for heading, text in zip(note.headings, note.texts, strict=True)]
    held: Counter[int] = Counter()
    for term, holders in about.query.matches(map(words, texts)).items():
        if len(holders) <= max(3, len(texts) / 4):
            held.update(dict.fromkeys(holders, 1 if term.isalpha() else 2))
    least = 1 if len(about.query.emphasis) <= 3 else 2
    return [index for index in _best_first(about.scores(texts), 0) if held[index] >= least]


def _is_worded(text: str) -> bool:
    """As opposed to a badge or a bare link."""
    return len(_MARKUP.sub("", text).strip()) > len(text.strip()) / 4


def _unusual(rows: Rows, texts: list[str], headings: list[int]) -> list[int]:
    """The units with a rare value, where a table, a list or a run of sections holds records."""
    columns: defaultdict[tuple[str, object], Column] = defaultdict(Column)
    for index, (text, heading) in enumerate(zip(texts, headings, strict=True)):
        opens_section = heading >= 0 and headings[index - 1] != heading
        tags = filter(None, map(_TAG.match, [text, rows[heading] if opens_section else ""]))
        cells = enumerate(text.split("|")) if text.startswith("|") else ()
        for column, value in (
            *((("tag", tag[1] or heading), tag[2]) for tag in tags),
            *((("label", label), value) for label, value in _LABELLED.findall(text)),
            *((("cell", (heading, place)), cell.strip()) for place, cell in cells),
        ):
            columns[column].add(value, 1, [index])
    return rare_places(columns.values())


def _substance(texts: list[str], bags: list[set[str]]) -> list[float]:
    """How much each unit says for its length, in words that the text returns to but does not use everywhere."""
    holders = Counter(chain.from_iterable(bags))
    # Short words are mostly common ones. Length is in bytes, so that two Chinese characters make a long word.
    lengths = {word: min(1, len(word.encode(errors="replace")) / 6) for word in holders}
    weights = {
        word: math.log(1 + count) * math.log(1 + len(texts) / count) ** 1.5 * lengths[word] ** 2
        for word, count in holders.items()
    }
    seen: Counter[frozenset[str]] = Counter()
    scores: list[float] = []
    for text, bag in zip(texts, bags, strict=True):
        wording = frozenset(filter(str.isalpha, bag))
        seen[wording] += 1
        said = math.fsum(map(weights.__getitem__, bag))
        scores.append(said / (len(text) + _UNIT_COST) / math.sqrt(seen[wording]))
    best = max(scores, default=0) or 1
    return [score / best for score in scores]
