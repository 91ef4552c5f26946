"""The endpoints of the JSON API: one for each action that it offers."""

from functools import cache

import msgspec
from msgspec import Struct

from ...actions.catalog import OFFERS
from ...actions.requester import Data

PREFIX = "/api/v1"
ENDPOINTS = {name: offer for name, offer in OFFERS.items() if offer.reach != "python"}

_IN_JSON: dict[object, object] = {Data: str, Data | None: str | None}


@cache
def request_of(name: str) -> type[Struct]:
    fields = [
        (a.name, _IN_JSON.get(a.annotation, a.annotation), *(() if a.default is a.empty else [a.default]))
        for a in OFFERS[name].signature.parameters.values()
        if a.name not in OFFERS[name].withheld
    ]
    title = name.title().replace(".", "").replace("_", "")
    return msgspec.defstruct(f"{title}Request", fields, kw_only=True, forbid_unknown_fields=True)
