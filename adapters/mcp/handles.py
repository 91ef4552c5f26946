"""Names that mean something to one server only: task IDs, and URIs that several servers use.

On the combined endpoint they carry the server's name, so any front can route them and need remember nothing.
"""

from collections.abc import Callable
from urllib.parse import quote, unquote

from ...bus.codec import Json, as_list, as_object
from ...bus.contracts.directory import Offers

_PREFIX = "pipeyard://"
_RELATED_TASK = "io.modelcontextprotocol/related-task"
RESOURCE_LISTS = {"resources/list": "uri", "resources/templates/list": "uriTemplate"}


def qualified(server: str, name: str) -> str:
    return f"{_PREFIX}{quote(server, safe='', errors='surrogatepass')}/{name}"


def split(handle: str) -> tuple[str | None, str]:
    """The server's name, if the handle has one, and the server's own name for the thing."""
    server, slash, name = handle.removeprefix(_PREFIX).partition("/")
    return (unquote(server), name) if handle.startswith(_PREFIX) and slash else (None, handle)


def rename_tasks(message: Json, rename: Callable[[str], str]) -> None:
    """In a result or in params, wherever either era puts a task's ID."""
    related = as_object(as_object(message.get("_meta")).get(_RELATED_TASK))
    for holder in (message, as_object(message.get("task")), related):
        if isinstance(holder.get("taskId"), str):
            holder["taskId"] = rename(holder["taskId"])


def listed_resources(offers: Offers, method: str) -> list[Json]:
    """The first server to offer a URI keeps it, and the others' are qualified."""
    key, owners, listed = RESOURCE_LISTS[method], dict[str, str](), list[Json]()
    for server, lists in offers.items():
        for item in lists.get(method, []):
            uri = str(item.get(key))
            is_first = owners.setdefault(uri, server) == server and not uri.startswith(_PREFIX)
            listed.append(item if is_first else item | {key: qualified(server, uri)})
    return listed


def lister_of(offers: Offers, uri: str) -> str | None:
    """The first server that lists the URI, or else the one with the longest template for it."""
    best: tuple[int, str | None] = (0, None)
    for server, lists in offers.items():
        for method, key in RESOURCE_LISTS.items():
            for item in lists.get(method, []):
                if (known := str(item.get(key))) == uri:
                    return server
                stem = known.partition("{")[0]
                if key == "uriTemplate" and uri.startswith(stem) and len(stem) > best[0]:
                    best = (len(stem), server)
    return best[1]


def sole_user_of_scheme(offers: Offers, uri: str) -> str | None:
    users = {
        server
        for server, lists in offers.items()
        for method, key in RESOURCE_LISTS.items()
        for item in lists.get(method, [])
        if str(item.get(key)).partition(":")[0] == uri.partition(":")[0]
    }
    return users.pop() if len(users) == 1 else None


def links_in(result: Json) -> list[Json]:
    """The resource links of a tool's result or of a prompt."""
    blocks = [
        *as_list(result.get("content")),
        *(as_object(m).get("content") for m in as_list(result.get("messages"))),
    ]
    return [block for block in map(as_object, blocks) if block.get("type") == "resource_link"]
