"""Distil a log: start from the lines that matter most, and grow outwards while it pays."""

import heapq
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, partial

from ..page import Page, Request, last_before
from ..rows import Rows, without_colours
from ..scan import sample, scattered, spread
from . import evidence
from .seeds import Seed, Survey, find_seeds

# What CI runners and container engines put before every line. A program's own format is kept.
_STAMP = re.compile(r"\n\ufeff?\[?\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3,9}Z\]?(?: |(?=\r?\n))")
_AT_MARGIN = re.compile(r"\n(?!\d+[:-]\D|--\n)\S")
_SECTION = re.compile(r"\n(?:==> .* <==|[./~]\S*:)(?=\n)")  # As `tail` and `ls -R` print them.
_CLOCK = re.compile(r"\d\d:\d\d")
_WORD = re.compile(r"[^\W\d]\w+")
_PATIENCE = 300  # Rows that do not fit, before the page counts as full.
_NEGLIGIBLE = 0.01
_INDENTED = re.compile(r"[ \t]+\S|\d+[:-]\D")  # Or numbered, as a search prints matches under a file's name.


class _LogPage(Page):
    """An indented line belongs to the line above its run, such as a file's name in a linter's report."""

    def needs(self, row: int) -> Iterable[int]:
        if self.rows.continues(row):
            return [self.rows.line_start(row)] if self.rows[0].startswith("{") else []
        above = last_before(self._margin, row) if _INDENTED.match(self.rows[row]) else -1
        above = max(above, last_before(self._sections, row + 1))
        return [above] if above >= 0 else []

    @cached_property
    def _margin(self) -> Sequence[int]:
        return self.rows.matching(_AT_MARGIN)

    @cached_property
    def _sections(self) -> Sequence[int]:
        found = self.rows.matching(_SECTION)
        return found if found and found[0] == 0 else ()


def fit_log(text: str, request: Request) -> str:
    budget = request.budget
    drops_stamps = _is_stamped(text) and not _CLOCK.search(request.focus.phrase)
    rows = Rows(text, budget, strip=partial(_STAMP.sub, "\n") if drops_stamps else None)
    page = _LogPage(rows, request, ["timestamps"] * drops_stamps)
    survey = Survey(rows)
    everything = range(len(rows))

    page.add([next((row for row in everything[:-200:-1] if rows[row].strip()), everything[-1])])
    seeds = find_seeds(survey, request.focus)
    _Growth(page, survey).run(seeds, steps=budget * 2 + survey.length // 10)
    # Room to spare goes to examples of what else the log holds, then to more context.
    page.take_rows(scattered(spread(survey.examples, budget // 200)), 0.15)
    centres = [seed.row for seed in heapq.nlargest(6, seeds, key=lambda seed: seed.value)]
    nearby = (centre + way * distance for distance in everything for centre in centres for way in (1, -1))
    page.take_rows(row for row in nearby if row in everything)
    return page.render()


def _is_stamped(text: str) -> bool:
    plain = "\n" + without_colours(sample(text))
    return len(_STAMP.findall(plain)) * 2 > plain.count("\n")


class _Growth:
    """Greedy selection. Each kept line offers its neighbours, and makes lines like it worth less."""

    def __init__(self, page: Page, survey: Survey) -> None:
        self._rows = page.rows
        self._page = page
        self._survey = survey
        self._queue: list[tuple[float, int, Seed, int]] = []
        self._misses = 0
        self._visited: set[tuple[int, int]] = set()
        self._shown: set[str] = set()
        self._words: set[str] = set()
        self._templates: Counter[str] = Counter()
        self._cues: Counter[str] = Counter()

    def run(self, seeds: list[Seed], steps: int) -> None:
        self._queue = [(-seed.value, seed.row, seed, 0) for seed in seeds]
        heapq.heapify(self._queue)
        for _ in range(steps):
            if not self._queue or self._page.room < 10 or self._misses > _PATIENCE:
                return
            _, row, seed, direction = heapq.heappop(self._queue)
            if (row, direction) in self._visited:
                continue
            text = self._rows[row].strip()
            kept = row in self._page
            if direction and (kept or not text or text in self._shown):
                # Nothing new here, but what lies beyond may be.
                self._offer_next(seed, direction, 0.97 if kept or not text else 0.75)
                continue
            novelty = 1.0 if kept else self._novelty(text, seed, direction)
            worth = seed.value * novelty
            if worth < _NEGLIGIBLE:
                continue
            if self._queue and worth < -self._queue[0][0] * 0.98:
                heapq.heappush(self._queue, (-worth, row, seed, direction))
            elif self._keep(row, text):
                for way in (direction,) if direction else (-1, 1):
                    self._offer_next(seed, way, novelty**0.3 if direction else novelty)
                self._cues[seed.cue] += not direction
                self._visited.add((row, direction))

    def _novelty(self, text: str, seed: Seed, direction: int) -> float:
        if text in self._shown:
            return 0.1
        words = set(_WORD.findall(text))
        fresh = len(words - self._words)
        wording = min(1.0, 0.3 + 0.7 * fresh / min(len(words), 4)) if words else 0.6
        template = evidence.template(text)
        repeats = self._templates[template]
        if template and not repeats:
            wording = max(wording, 0.9 if direction else 1.0)
        elif direction:
            wording = max(wording, 0.5)  # Context explains a failure even in familiar words.
        variety = 1 / (1 + repeats * (0.08 if direction or seed.asked else 0.15))
        if seed.cue and not direction:
            variety /= 1 + 0.06 * self._cues[seed.cue]
        return wording * variety * min(1.0, (120 / (len(text) + 1)) ** 0.2)

    def _keep(self, row: int, text: str) -> bool:
        if not self._page.add([row]):
            self._misses += 1
            return False
        self._shown.add(text)
        self._words.update(_WORD.findall(text))
        if template := evidence.template(text):
            self._templates[template] += 1
        return True

    def _offer_next(self, seed: Seed, direction: int, factor: float) -> None:
        self._visited.add((seed.row, direction))
        row = seed.row + direction
        if not 0 <= row < len(self._rows):
            return
        text = self._rows[row]
        if self._rows.continues(max(row, seed.row)):
            factor *= 0.92 if self._survey.frequency(row) < 20 else 0.5
        elif text.strip():
            factor *= seed.after if direction > 0 else seed.before
            if evidence.is_benign(text):
                factor *= 0.3
            elif direction < 0 and evidence.is_place(text):
                factor = min(0.9, factor * 1.15)
            elif evidence.is_frame(text):
                factor *= 0.9
            if self._survey.frequency(row) > 20:
                factor *= 0.8
        value = seed.value * factor
        if value >= _NEGLIGIBLE:
            heapq.heappush(self._queue, (-value, row, seed._replace(row=row, value=value), direction))
