"""Distil JSON into smaller JSON, breadth first: every record's telling fields before any record's bulk."""

import json
import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import chain, islice

from ..focus import Focus
from ..page import Request, longest_fit, notice
from ..ranking import words
from ..scan import blocks, in_turns, spread
from .jsonindex import JsonIndex
from .jsonparts import SEGMENT, Part, Parts, Pick
from .jsonsearch import asked_offsets, trouble_offsets
from .rarity import Column, rare_fields, rare_places

# Words that field names commonly end in, by what the field does for a reader.
_ROLES = {
    "name": "name login label",
    "title": "title subject summary message msg headline text description",
    "identity": "number id key sha nodeid code rule version",
    "state": "state status severity level conclusion result outcome priority phase",
    "file": "path file filename",
    "line": "line row lineno",
}
_ROLE_OF = {word: role for role, names in _ROLES.items() for word in names.split()}
_OPAQUE = re.compile(r'"(?:\w+://|git@|(?=[\w+/=-]*\d)(?![\w-]*[a-z]{6})[\w+/=-]{18,}")')
_FAILURE = re.compile("error|fail|fatal|exception|panic", re.IGNORECASE)
_EMPTY = frozenset(("null", '""', "[]", "{}", "false", "0"))


def fit_json(index: JsonIndex, request: Request) -> str:
    budget = request.budget
    asked = asked_offsets(index.text, request.focus)
    troubles, rare = trouble_offsets(index.text), rare_fields(blocks(index.text))[:60]
    parts = Parts(index, [*asked, *troubles, *rare], budget)
    ranking = _Ranking(parts, budget)
    unusual = ranking.rare(rare)
    alarming = [pick for pick in unusual if _role(pick.part) == "state"] + ranking.troubled(troubles)
    order = chain(
        ranking.within(ranking.asked(request.focus, asked), 0.7),
        ranking.within(ranking.envelope(), 0.3),
        ranking.within(ranking.spotlight(alarming), 0.3),
        ranking.within(ranking.spotlight(unusual[:4], detailed=not alarming), 0.08),
        ranking.cores(),
        ranking.within(ranking.spotlight(unusual, detailed=False), 0.1),
        ranking.columns(),
        ranking.bulk(),
    )
    picks = ranking.within(order, 1.5)
    note = notice(
        request.ref, remark="+N counts a record's omitted parts." * (budget >= 1000 and ranking.has_records)
    )
    return longest_fit(picks, lambda some: parts.render(some, note), budget)


class _Ranking:
    """Orders the values of a document. Those with the same path in the records of a collection make a column."""

    def __init__(self, parts: Parts, budget: int) -> None:
        self._parts = parts
        self._budget = budget
        # A number cannot be cut, so one of absurd length is never shown.
        self._leaves = [
            leaf for leaf in parts.leaves if leaf.length <= 2 * SEGMENT or parts.text(leaf)[0] in '"[{'
        ]
        self._core = cache(self._choose_core)
        self._ends = [leaf.node.closes for leaf in self._leaves]
        self._columns: defaultdict[str, list[Part]] = defaultdict(list)
        self._fields: defaultdict[Part | None, list[Part]] = defaultdict(list)  # By record, best first.
        for leaf in self._leaves:
            self._columns[leaf.column].append(leaf)
            self._fields[leaf.record].append(leaf)
        self.has_records = any(self._fields)
        self._outermost = min((record.column.count("/*") for record in self._fields if record), default=0)
        self._worth = {name: self._weigh(column) for name, column in self._columns.items()}
        for fields in self._fields.values():
            fields.sort(key=lambda leaf: -self._worth[leaf.column])

    def _weigh(self, column: list[Part]) -> float:
        """How much a column tells for the room that it takes."""
        first = column[0]
        values = [self._parts.text(leaf) for leaf in spread(column, 200)]
        worth = 3.0 if _role(first) else 1.0
        if len(values) > 2 and len(set(values)) == 1:
            worth *= 0.5 if _role(first) == "state" else 0.1
        worth *= 1 - 0.9 * sum(bool(_OPAQUE.match(value)) for value in values) / len(values)
        worth *= 1 - 0.7 * sum(value in _EMPTY for value in values) / len(values)
        nesting = first.node.depth - (first.record.node.depth if first.record else 1)
        length = sum(map(len, values)) / len(values)
        if _role(first) == "title" or (length < 2 * SEGMENT and all(" " in value for value in values)):
            length = min(length, 20) if _role(first) else length / 3  # Words are worth their room.
        return worth * 0.6 ** max(0, nesting - 1) / math.sqrt(length + len(first.node.key) + 10)

    def _choose_core(self, record: Part | None, lean: bool = False) -> list[Pick]:
        """What says which record this is, and the same for those that it lies in."""
        if record is None:
            return []
        fields = self._fields[record]
        roles: dict[str, Part] = {}
        named = [
            leaf
            for leaf in fields
            if self._worth[leaf.column] >= 0.2 * self._worth[fields[0].column] and _role(leaf)
        ]
        level = min((leaf.node.depth for leaf in named), default=0)  # Deeper names are those of other things.
        for leaf in named:
            if leaf.node.depth == level or _role(leaf) == "line":
                roles.setdefault(_role(leaf), leaf)
        if lean:
            is_named = "name" in roles or "identity" in roles
            spare = {"title" if "name" in roles else "", *(("file", "line") if is_named else ())}
            roles = {role: leaf for role, leaf in roles.items() if role not in spare}
        own = list(roles.values())
        if not lean and not roles.keys() & {"name", "title"}:  # Then any words will do.
            own += [leaf for leaf in fields if leaf not in own and self._parts.text(leaf).count(" ") > 2][:1]
        own += [
            leaf for leaf in fields[:2] if leaf not in own and (not own or self._worth[leaf.column] > 0.08)
        ][: max(0, 2 - len(own))]
        if (
            len(fields) < 8
            and sum(len(leaf.node.key) + leaf.length for leaf in fields if leaf not in own) < 20
        ):
            own = fields  # They are hardly longer than their marker.
        return self._core(record.parent.record if record.parent else None, lean) + [
            Pick(leaf) for leaf in own
        ]

    def _with_core(self, pick: Pick) -> list[Pick]:
        return [*self._core(pick.part.record), pick]

    def _pick_at(self, offset: int) -> Pick | None:
        place = bisect_right(self._ends, offset)
        if place == len(self._leaves) or self._leaves[place].node.opens > offset:
            # The key of a container stands for the first value inside it.
            is_key = place < len(self._leaves) and self._leaves[place].node.opens - offset < 200
            return Pick(self._leaves[place]) if is_key else None
        leaf = self._leaves[place]
        return Pick(leaf, max(0, min((offset - leaf.node.start) // SEGMENT, self._parts.segments(leaf) - 1)))

    def within(self, picks: Iterator[Pick], share: float) -> list[Pick]:
        """The first picks, without repeats, that take about a share of the budget."""
        room = share * self._budget
        taken: dict[Pick, None] = {}
        for pick in picks:
            if pick not in taken:
                room -= len(pick.part.node.key) + min(len(self._parts.text(pick.part)), SEGMENT) + 1
                taken[pick] = None
            if room < 0:
                break
        return list(taken)

    def asked(self, focus: Focus, offsets: list[int]) -> Iterator[Pick]:
        """The matches with what identifies their records, then more of the best records."""
        hits: defaultdict[Part, list[Pick]] = defaultdict(list)
        for pick in dict.fromkeys(filter(None, map(self._pick_at, offsets))):
            hits[pick.part.record or pick.part].append(pick)
        texts = [" ".join(map(self._readable, picks)) for picks in hits.values()]
        ranked = sorted(
            zip(focus.scores(texts, len(self._leaves)), hits, strict=True), key=lambda pair: -pair[0]
        )
        best = [owner for score, owner in ranked if score >= 0.5]
        for place, owner in enumerate(best):
            picks = hits[owner]
            scores = dict(zip(picks, focus.scores(list(map(self._readable, picks))), strict=True))
            for pick in sorted(picks, key=lambda pick: -scores[pick])[: 3 if len(best) > 3 else 30]:
                yield from self._with_core(pick)
                near = range(max(0, pick.segment - 1), min(pick.segment + 2, self._parts.segments(pick.part)))
                yield from (Pick(pick.part, segment) for segment in near if place < 3)
        yield from in_turns(self._whole(owner) for owner in best[:3])

    def _readable(self, pick: Pick) -> str:
        """A pick with the keys above it, and without escapes."""
        part, parts = pick.part, self._parts
        value = parts.text(part) if parts.segments(part) == 1 else f'"{parts.segment(pick)}"'
        keys = [part.node.key, *(above.node.key for above in (part.parent, part.record) if above)]
        return " ".join(
            json.loads(text) if text[:1] == '"' else text for text in (*dict.fromkeys(keys), value)
        )

    def _whole(self, owner: Part) -> Iterator[Pick]:
        """What is worth reading in a record, or around a value that is in none."""
        around = owner if owner.record else owner.parent or owner
        inside = self._leaves[
            bisect_right(self._ends, around.node.start) : bisect_right(self._ends, around.node.closes)
        ]
        inside = [leaf for leaf in inside if not _OPAQUE.match(self._parts.text(leaf))]
        inside.sort(key=lambda leaf: (leaf.record is not owner.record, -self._worth[leaf.column]))
        prose = [leaf for leaf in inside if self._parts.segments(leaf) > 1]
        yield from (pick for leaf in (*inside[:12], *prose) for pick in self._with_core(Pick(leaf)))
        yield from islice(in_turns(map(self._rest, prose)), self._budget // 4 // SEGMENT)

    def envelope(self) -> Iterator[Pick]:
        """The values outside every record, such as a status or a total."""
        return (Pick(leaf) for leaf in self._fields[None] if not _OPAQUE.match(self._parts.text(leaf)))

    def rare(self, offsets: list[int]) -> list[Pick]:
        columns: list[Column] = []
        for leaves in self._columns.values():
            if len(leaves) >= 8 and not leaves[0].node.key:  # Named fields were counted in the whole text.
                columns.append(Column())
                for leaf in leaves:
                    columns[-1].add(self._parts.text(leaf), 1, [leaf.node.start])
        picks = [pick for pick in map(self._pick_at, [*offsets, *rare_places(columns)]) if pick]
        return [pick for pick in picks if self._may_stand_out(pick.part)]

    def _may_stand_out(self, leaf: Part) -> bool:
        is_outermost = leaf.column.count("/*") == self._outermost or not leaf.node.key
        return leaf.record is not None and (
            _role(leaf) == "state" or (is_outermost and _role(leaf) != "line")
        )

    def troubled(self, offsets: list[int]) -> list[Pick]:
        return list(filter(self._reports_trouble, filter(None, map(self._pick_at, offsets))))[:30]

    def _reports_trouble(self, pick: Pick) -> bool:
        """A record's title or body only talks of a failure, and what most records say is no news."""
        leaf = pick.part
        if leaf.record is None:
            return True
        value = self._parts.text(leaf)
        column = self._columns[leaf.column]
        if (
            len(column) > 3
            and sum(self._parts.text(other) == value for other in column[:50]) > len(column[:50]) / 2
        ):
            return False
        keys = leaf.column.rpartition("*")[2]
        return _FAILURE.search(keys) is not None or (
            _role(leaf) in ("", "state") and _FAILURE.search(value, 0, 20) is not None
        )

    def spotlight(self, notable: list[Pick], detailed: bool = True) -> Iterator[Pick]:
        """The records that stand out. The first may get more than its core."""
        for pick in notable:
            yield from self._with_core(pick)
            if detailed and pick is notable[0] and pick.part.record:
                yield from islice(self._whole(pick.part.record), 30)

    def cores(self) -> Iterator[Pick]:
        """The core of each outermost record. A lean one first, if that lets all of them be shown."""
        collections: defaultdict[Part | None, list[Part]] = defaultdict(list)
        for record in filter(None, list(self._fields)):
            if record.column.count("/*") == self._outermost:
                collections[record.parent].append(record)
        records = list(in_turns(map(_ends_first, collections.values())))
        lean = [pick for record in records for pick in self._core(record, lean=True)]
        if len(self.within(iter(lean), 0.9)) == len(lean):
            yield from lean
        yield from chain.from_iterable(map(self._core, records))

    def columns(self) -> Iterator[Pick]:
        """The other fields of all records, a column at a time."""
        steps: list[tuple[float, Iterator[Pick]]] = []
        for name, column in self._columns.items():
            worth = self._worth[name] * 0.7 ** max(0, name.count("/*") - self._outermost)
            ordered = sorted(
                column, key=lambda leaf: leaf.record.position if name.count("/*") > 1 and leaf.record else 0
            )
            steps.append((worth, chain.from_iterable(self._with_core(Pick(leaf)) for leaf in ordered)))
        steps.append((0.03, self.bulk(depth=6)))  # Text is worth more than links and constants.
        for _, picks in sorted(steps, key=lambda step: -step[0]):
            yield from picks

    def bulk(self, depth: int | None = None) -> Iterator[Pick]:
        """More of each long string in turn."""
        strings = (leaf for leaf in self._leaves if self._parts.segments(leaf) > 1)
        turns = (islice(self._rest(leaf), depth if leaf.record else None) for leaf in strings)
        return chain.from_iterable(map(self._with_core, in_turns(turns)))

    def _rest(self, leaf: Part) -> Iterator[Pick]:
        """Segments from the start. One in four is from the end, unless the string is a record's."""
        front, back = 0, self._parts.segments(leaf) - 1
        for turn in range(back + 1):
            if turn % 4 == 2 and not leaf.record:
                yield Pick(leaf, back)
                back -= 1
            else:
                yield Pick(leaf, front)
                front += 1


def _role(leaf: Part) -> str:
    return _role_of(leaf.node.key[:60])


@lru_cache(maxsize=2000)
def _role_of(key: str) -> str:
    last = words(key)[-1:]
    return _ROLE_OF.get(last[0], "") if last else ""


def _ends_first(records: list[Part]) -> list[Part]:
    return [*records[:1], *records[1:][-1:], *records[1:-1]]
