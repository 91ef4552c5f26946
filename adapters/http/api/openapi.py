"""The OpenAPI document, made from the table of endpoints."""

from functools import cache

import msgspec

from ....bus import VERSION, codec
from ....bus.codec import Json
from ....bus.contracts import history, supervisor
from .endpoints import ENDPOINTS, PREFIX, request_of

_EVENTS = (
    "Server-sent events. `ready` comes first. `worker` is a worker's change of state. `record`, for the owner "
    "alone, is a new or changed history record; its `id` resumes the records as `after` or `Last-Event-ID`."
)


def _body(schema: Json, description: str, kind: str = "application/json") -> Json:
    return {"description": description, "content": {kind: {"schema": schema}}}


@cache
def document() -> bytes:
    kinds = [
        kind
        for name, offer in ENDPOINTS.items()
        for kind in (request_of(name), offer.signature.return_annotation)
    ]
    (failure, event, record, *schemas), components = msgspec.json.schema_components(
        [supervisor.Failure, supervisor.Event, history.Record, *kinds],
        schema_hook=lambda _: {"description": "Any JSON value."},  # for a field that is declared as `object`
        ref_template="#/components/schemas/{name}",
    )
    error = {"default": _body(failure, "An error: a stable code, and a sentence that names the cause.")}
    paths: Json = {}
    for endpoint, request, reply in zip(ENDPOINTS.values(), schemas[::2], schemas[1::2], strict=True):
        operation = {
            "operationId": endpoint.name,
            "description": endpoint.description,
            "x-owners-only": endpoint.reach != "api",
            "requestBody": _body(request, "The arguments. An empty body stands for {}."),
            "responses": {"200": _body(reply, "The result.")} | error,
        }
        paths[f"{PREFIX}/{endpoint.name}"] = {"post": operation}
    events = _body({"anyOf": [event, record]}, "The data of each event.", "text/event-stream")
    paths[f"{PREFIX}/events"] = {
        "get": {
            "operationId": "events",
            "description": _EVENTS,
            "parameters": [{"name": "after", "in": "query", "schema": {"type": "integer", "minimum": 0}}],
            "responses": {"200": events} | error,
        }
    }
    return codec.dumps(
        {
            "openapi": "3.1.0",
            "info": {"title": "Pipeyard", "version": VERSION},
            "security": [{"token": list[str]()}],
            "paths": paths,
            "components": {
                "schemas": components,
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
        }
    )
