"""The JSON API as Starlette routes, for any front that can tell who is calling."""

import asyncio
import json
import logging
import re
from collections.abc import Awaitable, Callable, Collection
from functools import partial

import msgspec
from msgspec import Struct, structs
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Mount, Route

from ....bus import codec, errors
from ....bus.context import Context
from ....bus.errors import Fault
from ....bus.operation import Bus
from ....bus.origin import acting_for
from ....bus.system.limits import exceeded, limit
from ....bus.wire import Caller
from ...actions.requester import Offer, Requester
from ..app import error_response, json_response
from ..web import HttpError
from . import events, openapi
from .endpoints import ENDPOINTS, PREFIX, request_of

# Who sent a request, and where its work runs. It raises Fault: UNKNOWN_TOKEN for one that has not logged in.
Identify = Callable[[Request], Awaitable[tuple[Caller, Context]]]

NOTICES_HEADER = "pipeyard-notices"

_MOST_NOTICES, _NOTICE_LENGTH = 4, 300  # clients refuse long headers
# With these the dashboard steers the owner's jobs, which no model may. They name nothing that would run.
_STEERING = ("jobs.stop", "jobs.resume", "jobs.retry", "jobs.skip")
_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]


def mount(bus: Bus, identify: Identify, origins: Collection[str] = ()) -> Mount:
    """Everything under /api/v1. Browsers let pages of `origins` read its answers."""
    cors = Middleware(
        CORSMiddleware,
        allow_origins=list(origins),
        allow_methods=["GET", "POST"],
        allow_headers=["authorization", "content-type", "last-event-id"],
        expose_headers=[NOTICES_HEADER],
    )
    route = Route("/{name:path}", partial(_serve, bus, identify), methods=_METHODS)
    return Mount(PREFIX, routes=[route], middleware=[cors] if origins else [])


async def _serve(bus: Bus, identify: Identify, request: Request) -> Response:
    notices: list[str] = []
    try:
        caller, context = await identify(request)
        # Even the owner's arguments are held to a model's limits here, so no request chooses what runs.
        is_steering = caller.role == "owner" and request.path_params["name"] in _STEERING
        context = structs.replace(context, model=not is_steering, no_programs=True, client=bus.name)
        requester = Requester(bus, caller, context, notices.append)
        response = await _route(request, requester, partial(identify, request))
    except Fault as fault:
        response = error_response(fault)
    except ClientDisconnect:
        response = error_response(Fault(errors.CANCELLED, "The request was not sent whole."))
    except Exception as error:
        logging.getLogger("pipeyard").exception("A request to %s failed.", request.url.path)
        response = error_response(Fault(errors.INTERNAL, f"This is a fault in Pipeyard: {error!r}."))
    if notices:
        response.headers[NOTICES_HEADER] = json.dumps([n[:_NOTICE_LENGTH] for n in notices[:_MOST_NOTICES]])
    return response


async def _route(request: Request, requester: Requester, check: Callable[[], Awaitable[object]]) -> Response:
    name: str = request.path_params["name"]
    method = "POST" if name in ENDPOINTS else "GET"
    if name not in (*ENDPOINTS, "events", "openapi.json"):
        hint = errors.suggestion(name, ENDPOINTS) or f" {PREFIX}/openapi.json lists them."
        raise Fault(errors.NOT_FOUND, f"There is no endpoint {name[:200]!r}.{hint}")
    if request.method != method:
        raise HttpError(405, f"Use {method}.", {"allow": method})
    if name == "openapi.json":
        return json_response(openapi.document())
    if name == "events":
        stream = events.stream(requester, _cursor(request), check)
        return StreamingResponse(stream, 200, {"cache-control": "no-store"}, "text/event-stream")
    return await _perform(request, requester, ENDPOINTS[name])


def _cursor(request: Request) -> int | None:
    given = request.headers.get("last-event-id") or request.query_params.get("after")
    if given and not re.fullmatch(r"[0-9]{1,15}", given):
        raise Fault(errors.INVALID_ARGUMENT, "`after` must be the ID of an earlier event.")
    return int(given) if given else None


async def _perform(request: Request, requester: Requester, endpoint: Offer) -> Response:
    if endpoint.reach != "api" and not requester.is_owner:
        why = "and whoever holds a token counts as a model. Use the `pipeyard` command or the dashboard."
        raise Fault(errors.DENIED, f"`{endpoint.name}` is for the owner alone, {why}")
    arguments = structs.asdict(await _read(request, request_of(endpoint.name)))
    with acting_for(requester.caller):
        work = asyncio.create_task(endpoint.action(requester, **arguments))
    # Work under a request ID outlasts its connection, so that asking again finds the outcome.
    watch = None if arguments.get("request_id") else asyncio.create_task(_cancel_on_leaving(request, work))
    try:
        await asyncio.wait([work])
    finally:
        work.cancel()
        if watch:
            watch.cancel()
    if work.cancelled():
        raise Fault(errors.OUTCOME_UNKNOWN, "The server stopped before this request had ended.")
    return json_response(codec.dumps(msgspec.to_builtins(work.result())))


async def _read(request: Request, kind: type[Struct]) -> Struct:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit("MAX_MESSAGE_BYTES"):
            raise exceeded("MAX_MESSAGE_BYTES", "The size of the body")
    codec.check_depth(bytes(body), "the body")
    try:
        return msgspec.json.decode(body or b"{}", type=kind)
    except ValueError as error:
        raise Fault(errors.INVALID_ARGUMENT, f"The body is not what this endpoint takes: {error}.") from None


async def _cancel_on_leaving(request: Request, work: asyncio.Task[object]) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    work.cancel()
