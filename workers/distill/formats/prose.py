"""Distil prose: what the focus asks about, the conclusions, then what says most in each section."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain

from ..page import Page, Request, last_before
from ..ranking import STOP_WORDS, words
from ..rows import LABEL, Rows
from ..scan import spread
from .markdown import Document, Unit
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
    r"!\[[^\]\n]*+\]|\]\([^)\s]*+\)|^\[[^\]\n]*+\]: \S++|https?://\S++|<[^<>\n]*+>", re.MULTILINE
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


class ProsePage(Page):
    def __init__(self, document: Document, request: Request, dropped: Iterable[str] = ()) -> None:
        super().__init__(document.rows, request, list(dropped))
        self.document = document

    def needs(self, row: int) -> Iterable[int]:
        return self.document.needs(row)

    def part_marker(self, line: int) -> str:
        return "[…] "  # Sentences are omitted often, and the markers nearby give the line.


def fit_prose(text: str, request: Request) -> str:
    document = Document(Rows(text, request.budget, sentences=True), request.budget)
    document.find_landmarks()
    for window in windows(document, request):
        document.read(window)
    return fill(ProsePage(document, request), request)


def windows(document: Document, request: Request) -> list[range]:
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
    starts += spread(
        document.headings if len(document.headings) > _WINDOWS else range(len(rows)), _WINDOWS - len(starts)
    )
    found: list[range] = []
    for start in sorted(max(0, start) for start in starts):
        end = min(len(rows), start + size)
        start = max(start - size, rows.line_start(start))
        if found and start <= found[-1].stop:
            start = found.pop().start
        found.append(range(start, rows.whole_line(end - 1).stop))
    return found


def fill(page: ProsePage, request: Request) -> str:
    document, rows = page.document, page.rows
    units = document.units
    texts = [rows.text(unit.rows) for unit in units]
    speakers = Counter(found[0] for found in map(LABEL.match, texts) if found)
    turns = [count for count in speakers.values() if count > 3]
    is_talk = len(turns) > 1 and sum(turns) > max(len(units) / 8, 10 * len(document.headings))
    headings = [last_before(document.headings, unit.rows.start) for unit in units]
    substance = _substance(texts, is_talk)

    def best_first(scores: list[float], least: float = 0.0) -> Iterable[range]:
        order = sorted(range(len(units)), key=lambda index: -scores[index])
        return (units[index].rows for index in order if scores[index] > least)

    if request.focus:
        scores = request.focus.passages(texts, _SPOKEN_REACH if is_talk else _WRITTEN_REACH)
        titles = sorted({*headings} - {-1})
        named = request.focus.scores([rows.text(rows.whole_line(row)) for row in titles])
        bonus = dict(zip(titles, named, strict=True))
        scores = [
            score + 0.3 * bonus.get(heading, 0) ** 2 for score, heading in zip(scores, headings, strict=True)
        ]
        if is_talk:
            scores = [score * worth**0.25 for score, worth in zip(scores, substance, strict=True)]
        page.take(best_first(scores, _FAINT_MATCH * max(scores, default=0)))

    cued = [
        unit.rows
        for unit, text in zip(units, texts, strict=True)
        if any(cue in text.lower() for cue in _CUES)
    ]
    page.take(reversed(cued), 0.1)
    if not is_talk:
        worded = [unit for unit, text in zip(units, texts, strict=True) if _is_worded(text)]
        page.take((unit.rows for unit in worded[:2]), 0.05)
        page.take((units[index].rows for index in _unusual(rows, texts, headings)), 0.2)
        concluding = {row for row in set(headings) if row >= 0 and _CONCLUDING.search(rows[row])}
        page.take(_section_by_section(units, headings, concluding), 0.25)
        page.take((unit.rows for unit in worded[-1:] if unit.is_sentence), 0.05)
        placed = _by_position(units, headings, substance)
        substance = [score * _is_worded(text) for score, text in zip(placed, texts, strict=True)]
    page.take(best_first(substance, -1))
    if not any(unit.rows.start in page for unit in units):  # There are only headings, or no unit fits.
        page.take_rows(range(len(rows)))
    return page.render()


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


def _substance(texts: list[str], is_talk: bool) -> list[float]:
    """How much each unit says for its length, in words that the text returns to but does not use everywhere."""
    bags = [
        set(words(_MARKUP.sub(" ", LABEL.sub("", text, 1) if is_talk else text))) - STOP_WORDS
        for text in texts
    ]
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


def _by_position(units: list[Unit], headings: list[int], substance: list[float]) -> list[float]:
    """Writers lead with their point, in a section and in a paragraph. So every section gets a turn."""
    taken: Counter[int] = Counter()
    scores: list[float] = []
    for unit, heading, worth in zip(units, headings, substance, strict=True):
        lead = 1 + 2 / (1 + taken[heading]) + 0.6 / (1 + unit.place)
        taken[heading] += 1
        scores.append(lead * (0.3 + worth))
    return scores


def _section_by_section(units: list[Unit], headings: list[int], chosen: set[int]) -> Iterable[range]:
    """The units under some headings: the first of each, then the second of each, later sections first."""
    taken: Counter[int] = Counter()
    order: list[tuple[int, int, range]] = []
    for unit, heading in zip(units, headings, strict=True):
        if heading in chosen:
            taken[heading] += 1
            order.append((taken[heading], -heading, unit.rows))
    return (rows for _, _, rows in sorted(order, key=lambda entry: entry[:2]))
