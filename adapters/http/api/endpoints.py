"""The table of the JSON API: which actions it offers, to whom, and without which arguments."""

import inspect
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct

from ...actions import agents, oversight, pipes, servers, workers
from ...actions.requester import Action, Data

PREFIX = "/api/v1"

_IN_JSON: dict[object, object] = {Data: str, Data | None: str | None}


@dataclass(frozen=True)
class Endpoint:
    name: str
    action: Action[..., Any]
    owners_only: bool = False
    without: tuple[str, ...] = ()  # arguments that would let a request choose what runs, or where

    @cached_property
    def request(self) -> type[Struct]:
        _, *arguments = inspect.signature(self.action).parameters.values()
        fields = [
            (a.name, _IN_JSON.get(a.annotation, a.annotation), *(() if a.default is a.empty else [a.default]))
            for a in arguments
            if a.name not in self.without
        ]
        title = self.name.title().replace(".", "").replace("_", "")
        return msgspec.defstruct(f"{title}Request", fields, kw_only=True, forbid_unknown_fields=True)

    @property
    def reply(self) -> Any:
        return inspect.signature(self.action).return_annotation

    @property
    def description(self) -> str:
        return " ".join((self.action.__doc__ or "").split())


ENDPOINTS = [
    Endpoint("status", workers.status),
    Endpoint("health", workers.health),
    Endpoint("up", workers.up, owners_only=True),
    Endpoint("receipt", workers.receipt),
    Endpoint("workers.restart", workers.restart, owners_only=True),
    Endpoint("workers.stop", workers.stop, owners_only=True),
    Endpoint("workers.log", workers.log, owners_only=True),
    Endpoint("call", servers.call),
    Endpoint("servers.list", servers.listing),
    Endpoint("servers.catalog", servers.catalog),
    Endpoint("servers.toggle", servers.toggle, owners_only=True),
    Endpoint("handoff", pipes.handoff),
    Endpoint("deliver", pipes.deliver),
    Endpoint("expand", pipes.expand),
    Endpoint("peek", oversight.peek, owners_only=True),
    Endpoint("pipes.list", pipes.listing),
    Endpoint("pipes.run", pipes.run, without=("manifest",)),
    Endpoint("pipes.run_nodes", pipes.run_nodes),
    Endpoint("pipes.stats", pipes.stats),
    Endpoint("fifos.list", pipes.fifos),
    Endpoint("fifos.put", pipes.put),
    Endpoint("fifos.get", pipes.get),
    Endpoint("agents.list", agents.listing),
    Endpoint("agents.create", agents.create, without=("folder", "mode")),
    Endpoint("agents.send", agents.send),
    Endpoint("agents.ask", agents.ask),
    Endpoint("agents.answer", agents.answer),
    Endpoint("agents.turn", agents.turn),
    Endpoint("agents.wait", agents.wait),
    Endpoint("agents.read", agents.read),
    Endpoint("agents.follow", agents.follow),
    Endpoint("agents.stop", agents.stop),
    Endpoint("agents.delete", agents.delete),
    Endpoint("approvals.list", oversight.waiting, owners_only=True),
    Endpoint("approvals.standing", oversight.standing, owners_only=True),
    Endpoint("approvals.approve", oversight.approve, owners_only=True),
    Endpoint("approvals.deny", oversight.deny, owners_only=True),
    Endpoint("history.query", oversight.history, owners_only=True),
    Endpoint("history.follow", oversight.follow, owners_only=True),
    Endpoint("history.tree", oversight.tree, owners_only=True),
    Endpoint("history.usage", oversight.usage, owners_only=True),
    Endpoint("history.savings", oversight.savings),
]
