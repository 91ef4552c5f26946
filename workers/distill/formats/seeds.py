"""Choose the lines of a log from which the selection starts, and weigh them against each other."""

import math
from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple
from zlib import crc32

from ..focus import Focus
from ..page import first_after
from ..rows import Rows
from ..scan import spread
from . import evidence
from .rarity import rare_fields

_MAX_NAMES = 12  # Each name that we follow costs a pass over the text.
_LOOK_AROUND = 40
_REGION = 60
_MAX_OPENINGS = 20_000


class Seed(NamedTuple):
    row: int
    value: float
    before: float = 0.78  # The part of a line's value that passes to the line above,
    after: float = 0.85  # and to the line below: messages mostly follow their headline.
    cue: str = ""
    asked: bool = False


class Survey:
    """Whole-log statistics. Rows have the same shape when they differ only in their digits."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        # In rows, less the very short ones. Effort scales with this, as a long row costs more to judge.
        self.length = min(len(rows), rows.size // 100)
        self.examples = array("I")  # The first row of each shape.
        # Shapes are counted by their hash: a table of the shapes themselves could be larger than the log.
        self._counts = array("I", [0]) * min(rows.size * 8, max(1 << 18, rows.size // 8))
        self._openings: Counter[bytes] = Counter()
        first = 0
        for batch in rows.batches():
            shapes = _shape("\0".join(text.replace("\0", "") for text in batch)).split(b"\0")[: len(batch)]
            row = 0
            for shape, count in Counter(shapes).items():
                slot = crc32(shape) % len(self._counts)
                if not self._counts[slot]:
                    row = shapes.index(shape, row)
                    self.examples.append(first + row)
                self._counts[slot] += count
                if len(self._openings) < _MAX_OPENINGS:
                    self._openings[shape[:6]] += count
            first += len(batch)

    def shape(self, row: int) -> bytes:
        return _shape(self.rows[row].replace("\0", ""))

    def frequency(self, row: int) -> int:
        return self._counts[crc32(self.shape(row)) % len(self._counts)]

    def oddities(self, limit: int) -> list[int]:
        """Rows that start like no other, in a log where that is unusual."""
        odd = {opening for opening, count in self._openings.items() if count <= 2 and len(opening) == 6}
        if not 0 < len(odd) <= limit:
            return []
        return [row for row in spread(self.examples, 100_000) if self.shape(row)[:6] in odd]


def _shape(text: str) -> bytes:
    return text.encode(errors="replace").lower().translate(None, b"0123456789 \t\n")


def find_seeds(survey: Survey, focus: Focus) -> list[Seed]:
    texts = survey.rows
    grades = {row: value for row in _suspects(survey) if (value := evidence.grade(texts[row]))}
    scripts = _echoed_scripts(survey)
    for row in grades:
        if bisect_left(scripts, row) % 2:
            grades[row] *= 0.25
        elif texts.continues(row):
            grades[row] *= 0.6  # A line's verdict is at its start; later on it quotes others.
    failures = _weigh(survey, grades)
    leading = sorted(failures, key=lambda seed: -seed.value)[:30]
    verdicts = [seed for seed in leading if grades[seed.row] == evidence.VERDICT]
    return [
        *failures,
        *_mentions(survey, verdicts),
        *_causes(texts, verdicts),
        *_commands(texts, verdicts),
        *(
            Seed(row, 0.8, 0.3, 0.3)
            for row in _find(survey, evidence.SUMMARY_STEMS, evidence.is_summary)[-2:]
        ),
        *(Seed(row, 0.7, 0.1, 0.1) for row in _find(survey, evidence.LABEL_STEMS, evidence.is_label)[:2]),
        *(Seed(row, 0.25, 0.5, 0.6) for row in survey.oddities(25)),
        *(Seed(row, 0.9, 0.1, 0.1) for row in _rare_records(texts)),
        Seed(0, 0.4, after=0.6),
        Seed(len(texts) - 1, 0.5, before=0.7 if verdicts else 0.93),
        *(Seed(row, 3 * score**2, 0.3, 0.4, asked=True) for row, score in focus.rows(texts).items()),
    ]


def _rare_records(rows: Rows) -> list[int]:
    """The records of JSON Lines that hold a rare value."""
    return [rows.row_at(at) for at in rare_fields(rows.blocks())[:10]] if rows[0].startswith("{") else []


def _suspects(survey: Survey) -> list[int]:
    """The rows worth grading. When there are too many, floods are sampled and rare lines all stay."""
    limit = min(3000, 300_000 * len(survey.rows) // survey.rows.size) + survey.length // 20
    found = [survey.rows.holding(stem, any_case=True) for stem in evidence.STEMS]
    found += [survey.rows.holding(stem) for stem in ("FAIL", "error:", "\nE  ")]
    found.append(survey.rows.matching(evidence.LOCATION))
    if max(map(len, found)) <= limit and len(everything := set[int]().union(*found)) <= limit:
        return sorted(everything)

    groups: list[list[int]] = []
    for rows in found:
        alike: defaultdict[bytes, list[int]] = defaultdict(list)
        for row in spread(rows, limit * 4):
            alike[survey.shape(row)[:8]].append(row)
        groups += alike.values()
    groups = spread(sorted(groups, key=len), limit)
    chosen: set[int] = set()
    for done, group in enumerate(groups):
        chosen.update(spread(group, max(2, (limit - len(chosen)) // (len(groups) - done))))
    return sorted(chosen)


def _echoed_scripts(survey: Survey) -> list[int]:
    """Alternating first and last rows of the scripts that a runner prints before it runs them."""
    ends = survey.rows.holding("##[endgroup]")
    bounds: list[int] = []
    for start in survey.rows.holding("##[group]Run "):
        place = bisect_left(ends, start)
        if place < len(ends) and ends[place] - start < 400 and start > max(bounds[-1:], default=-1):
            header = map(survey.rows.__getitem__, range(start, ends[place]))
            if any(line.startswith(("shell: ", "with:")) for line in header):
                bounds += (start, ends[place])
    return bounds


def _weigh(survey: Survey, grades: dict[int, float]) -> list[Seed]:
    """Adjust each grade for how common the wording is and for what surrounds the line."""
    texts = survey.rows
    templates = {row: evidence.template(texts[row]) for row in grades}
    cues = {row: evidence.cue(texts[row]) if value > 0.1 else "" for row, value in grades.items()}
    sizes = Counter(templates.values())
    # A failure is an event. A cue that turns up all over the log is background.
    regions = Counter(cue for cue, _ in {(cue, row // _REGION) for row, cue in cues.items()})
    verdicts = [row for row, value in grades.items() if value == evidence.VERDICT and regions[cues[row]] < 30]
    passes = sorted(row for stem in evidence.PASS_STEMS for row in survey.rows.holding(stem))
    seen: Counter[str] = Counter()
    seen_cues: Counter[str] = Counter()
    seeds: list[Seed] = []
    for row, grade in grades.items():
        template, cue = templates[row], cues[row]
        seen[template] += 1
        commonness = math.log(max(sizes[template], survey.frequency(row)))
        seen_cues[cue] += 1
        background = math.log(max(1, regions[cue] / 5)) * (1 - 0.8 / seen_cues[cue])
        value = grade / (1 + 0.25 * background)
        if grade == evidence.VERDICT:
            value /= 1 + 0.05 * commonness
            # The first of a kind is the likeliest cause, and the others its consequences.
            value *= 1 + 0.3 / seen[template]
        else:
            value /= 1 + 0.15 * commonness
            value *= 0.7 + 0.7 / (1 + _distance(verdicts, row) / _LOOK_AROUND)
        # Tests that pass provoke errors on purpose, and their output ends with their report.
        next_verdict = first_after(verdicts, row - 1, len(texts))
        closing = first_after(passes, row - 1, len(texts))
        if closing < min(row + _LOOK_AROUND, next_verdict) and evidence.is_pass(texts[closing]):
            value *= 0.4
        if grade == evidence.VERDICT and evidence.is_ending(texts[row]):
            seeds.append(Seed(row, value * 1.2, before=0.9, after=0.5, cue=cue))
        else:
            seeds.append(Seed(row, value, cue=cue))
    return seeds


def _distance(rows: list[int], row: int) -> float:
    place = bisect_left(rows, row)
    return min((abs(other - row) for other in rows[max(0, place - 1) : place + 1]), default=math.inf)


def _mentions(survey: Survey, verdicts: list[Seed]) -> Iterator[Seed]:
    """Other lines that name a failed test: its output may be far from its verdict."""
    names = dict.fromkeys(name for seed in verdicts for name in evidence.names(survey.rows[seed.row]))
    for name in list(names)[:_MAX_NAMES]:
        if survey.rows.count(name, range(len(survey.rows))) <= 12:
            for row in survey.rows.holding(name):
                if name in evidence.names(survey.rows[row]):
                    yield Seed(row, 0.55, before=0.5, after=0.9)


def _causes(texts: Rows, verdicts: list[Seed]) -> Iterator[Seed]:
    """The chained causes of a failure, however many stack frames come between."""
    for seed in verdicts:
        strays = 0
        for row in range(seed.row + 1, min(len(texts), seed.row + 500)):
            if evidence.is_cause(texts[row]):
                yield Seed(row, seed.value * 0.8, before=0.1)
            elif not evidence.is_frame(texts[row]) and (strays := strays + 1) > 4:
                break


def _commands(texts: Rows, verdicts: list[Seed]) -> Iterator[Seed]:
    """The command that was running at each of the main failures."""
    searched = -1
    for row in sorted(seed.row for seed in verdicts[:5]):
        for above in range(row, max(searched, row - 20_000), -1):
            if evidence.is_command(texts[above]):
                yield Seed(above, 0.6, 0.1, 0.4)
                break
        searched = row


def _find(survey: Survey, stems: tuple[str, ...], accept: Callable[[str], bool]) -> list[int]:
    """Accepted rows among the first and last few hundred that hold each stem."""
    rows: set[int] = set()
    for stem in stems:
        found = survey.rows.holding(stem, any_case=True)
        rows.update(found[:200], found[-200:])
    return [row for row in sorted(rows) if accept(survey.rows[row])]
