"""One order on a machine: it fetches what the order needs, carries it out, and pushes what it gave."""

import asyncio
import json
from functools import partial
from typing import Any

from msgspec import structs

from ....bus import codec, errors
from ....bus.contracts.machines import Machine
from ....bus.errors import Refused
from ...pipes import originals
from ...runtime.sandbox.folders import remove_tree
from ..rules.progress import TURNS, Order, Outcome
from ..steps import checkouts, performing, turns
from ..steps.site import Stage
from ..steps.turns import Tell
from .engine import OfTrouble
from .messages import Answer, Charter, Errand, references_in
from .parcels import Parcels
from .post import Post

_WITHOUT_GIT = ("gather", "vacate")
_WITHOUT_INTO = ("park", "release", "work", "setup")


class ErrandRunner:
    def __init__(
        self, post: Post, machine: Machine, charter: Charter, tell: Tell, of_trouble: OfTrouble
    ) -> None:
        self._post, self._machine, self._charter, self._tell = post, machine, charter, tell
        self._refs = post.refs(charter, of_trouble)
        self.parcels = Parcels(self._refs, charter.seal)
        self._answer = Answer(Outcome(order=""))

    async def answer(self, errand: Errand) -> Answer:
        if not (order := errand.order):
            await self._forget(errand.keep)
            return self._answer
        work = partial(self._outcome, order, errand.originals)
        outcome = await performing.recorded(self._post.worker, self._refs.site, order, work)
        masked = {name: self._post.masked(getattr(outcome, name)) for name in ("reason", "output")}
        return structs.replace(
            self._answer, outcome=structs.replace(outcome, machine=self._machine.id, **masked)
        )

    async def _outcome(self, order: Order, wanted: dict[str, str]) -> Outcome:
        if order.step in _WITHOUT_GIT:
            return Outcome(order=order.id)
        if order.step == "after" and not self._machine.allow_unconfined:
            raise Refused(
                errors.DENIED, f"The machine {self._machine.name} runs nothing unconfined, such as `after`."
            )
        tip = "" if order.step in _WITHOUT_INTO else order.tip or order.onto
        stage = await self._post.stage(self._charter, self._refs, tip, order.moves)
        await self._receive(stage, order)
        await self.parcels.receive_originals(wanted)
        outcome = await performing.perform(stage, order, self._tell)
        await self._send(stage, order, outcome)
        return await self._with_originals(outcome)

    async def _receive(self, stage: Stage, order: Order) -> None:
        if order.step == "branch" and self._charter.base != self._charter.into_was:
            await self._refs.receive([self._charter.base])
        elif order.step == "prepare":
            await self._refs.remember(stage.into.revision)
            await self._refs.receive([order.commit])
        elif order.step in ("merge", "land"):
            commits = [order.commit, *(each.commit for each in order.batch)]
            try:
                await self._refs.receive(commits)
            except errors.Fault:  # a landing whose answer was lost has dropped their refs
                await stage.into.tip()
                await self._refs.receive(commits)

    async def _send(self, stage: Stage, order: Order, outcome: Outcome) -> None:
        """The job hears of no commit that another machine could not fetch."""
        is_good_merge = order.step == "merge" and outcome.result == "done" and outcome.commit != outcome.onto
        if outcome.commit and (order.step in ("commit", "update") or is_good_merge):
            await self._refs.send(outcome.commit)
        elif order.step == "land" and outcome.result == "done":
            await self._refs.remember(order.commit)
            if order.commit != order.onto:
                _, *merged = (await stage.git.run("rev-parse", f"{order.commit}^@")).split()
                await self._refs.drop([order.commit, *merged])
        elif order.step in TURNS and order.task:
            stories = codec.dumps(await turns.stories(stage, order.task.name))
            self._answer.stories = await self.parcels.send(
                codec.dumps(json.loads(stories, object_hook=self._masked))
            )

    def _masked(self, members: dict[str, Any]) -> dict[str, Any]:
        return {
            key: self._post.masked(value) if isinstance(value, str) else value
            for key, value in members.items()
        }

    async def _with_originals(self, outcome: Outcome) -> Outcome:
        """A secret that is taken out of an original gives it another reference."""
        output = outcome.output
        for ref in filter(originals.size, dict.fromkeys(references_in(output))):
            data = codec.to_bytes(
                await asyncio.to_thread(self._post.masked, codec.to_text(originals.load(ref)))
            )
            self._answer.originals[masked := originals.save(data)] = await self.parcels.send(data)
            output = output.replace(ref, masked)
        return structs.replace(outcome, output=output)

    async def _forget(self, keep: list[str]) -> None:
        stage, site = await self._post.stage(self._charter, self._refs, ""), self._refs.site
        for purpose in ("merge", "after"):
            await checkouts.remove(stage, site.scratch(purpose))
        await asyncio.to_thread(remove_tree, site.folder)
        await self._refs.remember(None)
        await self._refs.drop_all(but=keep)
