"""Rank prose for whoever carries on the work: what is forbidden, open, decided and current comes first."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache, cached_property

from ..page import last_before
from .cues import Cue, cues, is_closed, title_cues
from .markdown import Document

ESSENTIAL = 3.0  # The score from which a unit counts as something that the receiver cannot do without.

# What a cue adds to the unit that holds it, and to those under a heading or a lead-in that does.
_WEIGHTS = {
    Cue.FORBIDDEN: (4.0, 1.5),
    Cue.OPEN: (1.0, 2.0),
    Cue.DECIDED: (2.0, 1.5),
    Cue.CHECKOUT: (2.5, 1.0),
    Cue.CURRENT: (0.5, 1.0),
    Cue.SEVERE: (1.0, 2.0),
    Cue.REVISED: (1.0, 1.0),
    Cue.REQUIRED: (1.5, 0.0),
    Cue.NEGATED: (0.5, 0.0),
    Cue.STRESSED: (1.5, 0.0),
    Cue.MIDDLING: (0.0, -1.0),
    Cue.MINOR: (-1.0, -1.5),
}
_MOST_INHERITED = 2.0
_FINISHED = -2.0
_CODE = -1.5
_LIVE = Cue.OPEN | Cue.CURRENT | Cue.CHECKOUT
_LASTING = Cue.FORBIDDEN | Cue.DECIDED  # These hold until they are taken back, however old they are.
_DATE = re.compile(r"(20\d\d)[-/.年년] ?(\d\d?)[-/.月월] ?(\d\d?)(?:\D{1,3}(\d\d?):(\d\d))?")
_SITTING = re.compile(
    r"\b(?:session|update|round|day|sesión|sessão|sitzung|сессия|세션) #?(\d+)\b", re.IGNORECASE
)
_NAME = re.compile(r"\b[A-Z]{1,6}-?\d{1,4}\b")  # Of a finding, such as C3 or BUG-12.
_BUT = re.compile(
    r"\W*+(?:(?:but|however|only|unless|except|not|pero|solo|mas|mais|sauf|aber|nur|но|только)\b|但|ただし|しかし|단,|하지만)",
    re.IGNORECASE,
)
_REFERS_BACK = re.compile(
    r"(?:This|That|These|Those|It|They|Esto|Isso|Cela|Dies|Это)\b|[这這]|これ|それ|이는"
)
_PLAIN_WORD = re.compile(r"(?<!\S)[^\W\d_]{3,}+(?![\w/-]|\.\w)")
_GRADE = re.compile(r"[PS]\d$")
_STATUS = re.compile(r"\W*+(?:status|estado|statut|статус|[状狀][态態]|ステータス|상태)\b", re.IGNORECASE)
_STEPS = re.compile(r"\b([^\W\d]{3,}?)s? (\d{1,3})(?: ?[-\u2013] ?(\d{1,3}))?\b")  # As in "phases 2-4".
_MOST_LINKS = 3  # For one unit.
_MOST_REVISIONS = 200
_RARE = 8  # The most units that hold a word by which one statement is known to be about another.


class Note:
    """The standing of each unit of a document. Units go by their index."""

    def __init__(self, document: Document, texts: list[str], bags: list[set[str]]) -> None:
        self.document, self.units, self.texts, self._bags = document, document.units, texts, bags
        self.headings = [last_before(document.headings, unit.rows.start) for unit in self.units]
        self._titles: dict[int, Cue] = {-1: Cue.NONE}
        self._sections: defaultdict[int, list[int]] = defaultdict(list)
        for index, heading in enumerate(self.headings):
            self._sections[heading].append(index)
        self.cues = list(map(cues, texts))
        for index in _shouting(texts):
            self.cues[index] |= Cue.STRESSED
        self.closed = [
            bool(found & Cue.DONE) and is_closed(text) for found, text in zip(self.cues, texts, strict=True)
        ]
        self.stale = {
            index for index in range(len(texts)) if (self.cues[index] | self._above[index]) & Cue.VOID
        }
        self.links: defaultdict[int, list[int]] = defaultdict(list)  # Each unit is shown only with these.
        self._settled: set[int] = set()
        self._corrected: list[tuple[int, int]] = []
        self._link_warnings()
        self._link_outcomes()
        self._link_steps()
        self._link_revisions()
        self._link_entries()

    def scores(self, substance: list[float], opening: int) -> list[float]:
        """Writers lead with their point: in a text, in a section and in a paragraph.

        The first `opening` characters often say how to read the rest.
        """
        in_section: Counter[int] = Counter()
        open_blocks: set[int] = set()
        scores: list[float] = []
        for index, (unit, heading) in enumerate(zip(self.units, self.headings, strict=True)):
            own, above, size = self.cues[index], self._above[index], len(self.texts[index])
            in_section[heading] += 1
            lead = in_section[heading] ** -0.5
            score = 1.5 * lead + 1 / (1 + unit.place)
            is_opening = self.document.rows.offset(unit.rows.start) < opening
            score += (3 if heading == self.headings[0] else 1) / (1 if is_opening else 1 + index / 4)
            score += (heading == self.headings[-1]) * lead
            score += _weight(own, 0) + substance[index] - math.log(1 + size / 200)
            score += _CODE * unit.is_code * min(1, size / 300 + unit.place)
            if own & Cue.OPEN:
                open_blocks.add(unit.block)
            is_finished = self.closed[index] or (above & (Cue.DONE | Cue.OPEN) == Cue.DONE and index > 1)
            # An exception among finished work is easily missed.
            if is_finished and unit.block in open_blocks:
                is_finished, above = False, Cue.OPEN
            if (is_finished or index in self._settled) and not own & (Cue.FORBIDDEN | Cue.REVISED):
                score += _FINISHED
            else:
                is_open_item = above & Cue.OPEN and not unit.place  # The last is as open as the first.
                score += min(_MOST_INHERITED + (lead == 1), _weight(above, 1)) * (
                    1 if is_open_item else (1 + lead) / 2
                )
            scores.append(score)
        for earlier, later in self._corrected:
            scores[later] = max(scores[later], scores[earlier])
        for earlier in {earlier for earlier, _ in self._corrected if not self.cues[earlier] & Cue.FORBIDDEN}:
            scores[earlier] += _FINISHED
        return scores

    def link(self, index: int, needed: Iterable[int]) -> None:
        links = self.links[index]
        links += [other for other in needed if other != index and other not in links][:_MOST_LINKS]

    @cached_property
    def _above(self) -> list[Cue]:
        """For each unit, what its headings and its lead-in say."""
        rows = self.document.rows
        places = [(heading, unit.lead) for unit, heading in zip(self.units, self.headings, strict=True)]
        found = {
            (heading, lead): title_cues(rows.text(lead), self._title(heading))
            for heading, lead in set(places)
        }
        return [found[place] for place in places]

    def _title(self, heading: int) -> Cue:
        if heading not in self._titles:
            # The title of the whole says what the text is, not how its parts stand.
            title = "" if self.document.is_title(heading) else self.document.title(heading)
            self._titles[heading] = title_cues(title, self._title(self.document.parent(heading)))
        return self._titles[heading]

    def _link_warnings(self) -> None:
        """Nothing is shown without the prohibition or the "but" in its paragraph, nor code without those of its section."""
        for members in self._sections.values():
            warnings = [index for index in members if self.cues[index] & Cue.FORBIDDEN]
            in_block: defaultdict[int, list[int]] = defaultdict(list)
            for index in warnings:
                in_block[self.units[index].block].append(index)
            for index in members:
                unit = self.units[index]
                near = warnings if unit.is_code else in_block[unit.block]
                self.link(index, sorted(near[:50], key=lambda other: abs(other - index)))
                if unit.place and unit.is_sentence:
                    if self.cues[index] & Cue.FORBIDDEN and index >= unit.place:
                        self.link(index, [index - unit.place])  # "Do not resume it" needs its subject.
                    if _BUT.match(self.texts[index]):
                        self.link(index - 1, [index])
                    if _BUT.match(self.texts[index]) or _REFERS_BACK.match(self.texts[index]):
                        self.link(index, [index - 1])

    def _link_outcomes(self) -> None:
        """A finding is shown with the status line of its section, and with a later line that names it as done."""
        named: dict[str, list[int]] = {}
        for heading, members in self._sections.items():
            statuses = [index for index in members if heading >= 0 and _STATUS.match(self.texts[index])]
            if 0 < len(statuses) <= 2:  # More are those of the items in a list.
                self._settle(members, statuses[-1], self.closed[statuses[-1]])
            for index in members:
                if self.closed[index] or self._above[index] & (Cue.DONE | Cue.OPEN) == Cue.DONE:
                    for name in _NAME.findall(self.texts[index][:120]):
                        self._settle(named.get(name, []), index, not self.cues[index] & Cue.OPEN)
            for name in _NAME.findall(self.document.title(heading)[:16] if heading >= 0 else ""):
                named[name] = [] if name in named or _GRADE.match(name) else members

    def _link_steps(self) -> None:
        """Work that waits for numbered steps is shown with the rows of a table which has those as done."""
        rows, done, subject = self.document.rows, dict[tuple[str, str], int](), ""
        for index, unit in enumerate(self.units):
            if self.texts[index].startswith("|"):
                for row in (*self.document.needs(unit.rows.start), *unit.rows):
                    line = rows.text(range(row, row + 1))
                    first_cell = line.strip("| ").partition("|")[0].strip().lower()
                    if first_cell.isalpha():
                        subject = first_cell
                    elif first_cell.isdigit() and is_closed(line):
                        done[subject, first_cell] = index
        for index, unit in enumerate(self.units if done else ()):
            if (self.cues[index] | self._above[index]) & Cue.OPEN and not self.closed[index]:
                for word, *ends in _STEPS.findall(f"{self.texts[index]} {rows.text(unit.lead)}"):
                    self.link(index, [done[key] for end in ends if (key := (word.lower(), end)) in done])

    def _settle(self, members: list[int], outcome: int, is_done: bool) -> None:
        for index in members[:100]:
            if index not in self._settled and len(self.links[index]) < _MOST_LINKS:
                self.link(index, [outcome])
        self._settled.update(members[:100] if is_done else ())

    def _link_revisions(self) -> None:
        """A correction, or word that something is done, overtakes the earlier statements that share its rare words."""
        later = [
            index
            for index, found in enumerate(self.cues)
            if (found | self._above[index]) & Cue.REVISED or found & (Cue.DONE | Cue.OPEN) == Cue.DONE
        ]
        if not later:
            return
        stems = [{word[:5] if word.isalpha() else word for word in bag} for bag in self._bags]
        holders: defaultdict[str, list[int]] = defaultdict(list)
        for index, bag in enumerate(stems):
            for word in bag:
                holders[word].append(index)
        for index in later[-_MOST_REVISIONS:]:
            corrects = (self.cues[index] | self._above[index]) & Cue.REVISED
            shared = Counter(o for word in stems[index] if len(holders[word]) <= _RARE for o in holders[word])
            for other, count in shared.items():
                standing = self.cues[other] | self._above[other]
                if count < 2 or self._when(other) >= self._when(index) or not self.units[other].is_sentence:
                    continue
                likeness = len(stems[index] & stems[other]) / len(stems[other])
                if corrects and likeness >= 0.3:
                    self.link(other, [index])
                    self._corrected.append((other, index))
                elif likeness >= 0.5 and standing & (Cue.OPEN | Cue.FORBIDDEN | Cue.DONE) == Cue.OPEN:
                    self.link(other, [index])
                    # One word may be all that tells two items apart, so only a word such as "still" may differ.
                    if all(
                        word[:5] in stems[index] or word in stems[index] or cues(word)
                        for word in self._bags[other]
                    ):
                        self.stale.add(other)

    def _link_entries(self) -> None:
        """In a diary, the newest entry says what is open and how things stand."""
        dates = self._dates
        newest = max(dates, default=())
        live = [i for i, date in enumerate(dates) if date and (self.cues[i] | self._above[i]) & _LIVE]
        latest = [index for index in live if dates[index] == newest]
        for index, date in enumerate(dates):
            if () < date < newest and not (self.cues[index] | self._above[index]) & _LASTING:
                self._settled.add(index)
        for index in live:
            if latest and dates[index] < newest and index in self._settled:
                self.link(index, latest[:1])
                self.stale.add(index)

    @cached_property
    def _dates(self) -> list[tuple[int, ...]]:
        """For each unit, the date or the number of the entry that it is in, if the text has entries."""
        dates: dict[int, tuple[int, ...]] = {-1: ()}

        def date(heading: int) -> tuple[int, ...]:
            if heading not in dates:
                title = "" if self.document.is_title(heading) else self.document.title(heading)
                day, sitting = _DATE.search(title), _SITTING.search(title)
                own = (*(day.groups("0") if day else ()), *(sitting.groups() if sitting else ()))
                dates[heading] = tuple(map(int, own)) or date(self.document.parent(heading))
            return dates[heading]

        return list(map(date, self.headings))

    def _when(self, index: int) -> tuple[tuple[int, ...], int]:
        """A diary may have its newest entry first."""
        return self._dates[index], index


@cache
def _weight(found: Cue, column: int) -> float:
    """Each further cue adds half as much as the last. A low grade counts in full."""
    weights = sorted((pair[column] for cue, pair in _WEIGHTS.items() if cue in found), reverse=True)
    return sum(weight / 2**rank if weight > 0 else weight for rank, weight in enumerate(weights))


def _shouting(texts: list[str]) -> list[int]:
    """The units with a word in capitals that the text mostly writes in small letters, and so is no acronym."""
    counts = Counter(_PLAIN_WORD.findall(" ".join(texts)))
    shouted = {
        word for word, count in counts.items() if word.isupper() and counts.get(word.lower(), 0) >= count
    }
    return [
        index
        for index, text in enumerate(texts)
        if shouted and not shouted.isdisjoint(_PLAIN_WORD.findall(text))
    ]
