"""The secrets that the history knows of, and other people's data made fit to keep: masked, then bounded."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from ...bus import codec
from ...bus.codec import Json, as_object, is_list, is_object
from ...bus.context import Context, Stamp, unchanged
from ...bus.contracts.history_feed import CLIPPED_AT
from ...bus.errors import Fault
from ...bus.system.text import both_ends
from ..config import servers
from ..config.launch import Launch
from ..config.loader import Config
from ..runtime.secrets import MASK, SHORTEST, Redactor, is_secret_name, secrets_among, secrets_in

LONGEST_TEXT = 1000  # characters of one value
_ARGUMENT_CHARACTERS = 4000  # of all the values of one record
_LONGEST_SEARCHED = 16_000
_DEEPEST = 8
_MOST_SECRETS = 2000
_MOST_SOURCES = 64


class Secrets:
    """Those of every server, config and environment that it has been shown, for one may be passed to another."""

    def __init__(self) -> None:
        self._known: dict[str, None] = {}
        self._launches: set[bytes] = set()
        self._contexts: dict[bytes, dict[str, Stamp]] = {}
        self._redactor: Redactor | None = None

    def _learn(self, secrets: Iterable[str]) -> None:
        for secret, _ in map(codec.well_formed, secrets):
            if secret not in self._known:
                self._redactor = None
            self._known.pop(secret, None)
            self._known[secret] = None
        while len(self._known) > _MOST_SECRETS:
            del self._known[next(iter(self._known))]
            self._launches.clear()  # so that one which is still in use is learnt again
            self._contexts.clear()

    def learn_launch(self, config: bytes) -> None:
        if config and config not in self._launches:
            if len(self._launches) > _MOST_SOURCES:
                self._launches.clear()
            self._launches.add(config)
            with suppress(ValueError):
                self._learn(codec.decode(config, Launch).secrets)

    def learn_context(self, encoded: bytes) -> None:
        try:
            context = codec.decode(encoded, Context)
        except ValueError:
            return
        key = codec.dumps((context.cwd, context.env, context.config, context.served))
        if key in self._contexts and unchanged(self._contexts[key]):
            return
        if len(self._contexts) > _MOST_SOURCES:
            self._contexts.clear()
        self._learn(secrets_among(context.env.items()))
        with suppress(Fault, OSError):
            config = Config(context, tolerant=True)
            self._learn(secrets_among(config.env.items()))
            self._learn(secret for file in config.files for secret in _in_variables(file.document.value))
            for server in servers.resolve_all(config).values():
                self.learn_launch(server.route.config if server.route else b"")
            self._contexts[key] = config.stamps

    @property
    def redactor(self) -> Redactor:
        self._redactor = self._redactor or Redactor(list(self._known))
        return self._redactor

    def parse(self, frame: bytes) -> Json:
        if len(frame) < CLIPPED_AT:
            return _object_in(frame)
        # Where it was clipped, the start of a secret could be left, which no longer looks like one.
        doubtful = 2 * max(map(len, self._known), default=0)
        cleaned = self.redactor.known(frame)
        return _object_in(cleaned[: max(len(cleaned) - doubtful, len(cleaned) // 2)])


def _object_in(frame: bytes) -> Json:
    """As much of it as there is."""
    with suppress(ValueError):
        return as_object(codec.loads(frame))
    from pydantic_core import from_json  # late, since it takes 3 MB, and few frames are clipped

    with suppress(ValueError):
        return as_object(from_json(codec.to_unicode(frame)[0], allow_partial="trailing-strings"))
    return {}


def _in_variables(value: object) -> Iterator[str]:
    """The secrets in each `env` and `vars` of a config, such as those of an agent or a pipe's node."""
    for key, member in value.items() if is_object(value) else enumerate(codec.as_list(value)):
        if key in ("env", "vars"):
            yield from (found for found in secrets_among(as_object(member).items()) if "${" not in found)
        else:
            yield from _in_variables(member)


class Masker:
    """For one record. What its arguments call a secret is masked in its other texts too, as errors quote them."""

    def __init__(self, secrets: Secrets) -> None:
        self._redactor, self._own = secrets.redactor, list[str]()
        self._room = _ARGUMENT_CHARACTERS

    def _known(self, text: str) -> str:
        return codec.to_text(self._redactor.known(codec.well_formed(text)[0].encode()))

    def name(self, text: str) -> str:
        return self._known(text)[:LONGEST_TEXT]

    def text(self, text: str, most: int = LONGEST_TEXT) -> str:
        text = self._known(text)
        near, rest = text[: 2 * most], text[2 * most :]
        self._own += secrets_in(near)
        text = Redactor(self._own).text(near)
        left_out = len(text[most:]) + len(rest)
        return f"{text[:most]}… ({left_out:,} or more characters left out)" if left_out else text

    def reason(self, text: str) -> str:
        """Its end is kept only if all of it was searched for secrets."""
        if len(text) > _LONGEST_SEARCHED:
            return self.text(text)
        return both_ends(self.text(text, 2 * _LONGEST_SEARCHED), LONGEST_TEXT)

    def arguments(self, value: object, depth: int = 0, *, secret: bool = False) -> Any:
        self._room -= 4
        if isinstance(value, str):
            if secret:
                self._own += [value] if len(value) >= SHORTEST else []
                return MASK
            kept = self.text(value, max(80, min(LONGEST_TEXT, self._room // 2)))
            self._room -= len(kept)
            return kept
        if not (is_object(value) or is_list(value)):
            shown = codec.to_json(value)
            return value if len(shown) < 20 and self._known(shown) == shown else self.text(shown, 80)
        if depth >= _DEEPEST:
            return "…"
        if is_list(value):
            items: list[object] = []
            for item in value:
                if self._room <= 0:
                    return [*items, f"… ({len(value) - len(items):,} more)"]
                items.append(self.arguments(item, depth + 1, secret=secret))
            return items
        value, members = as_object(value), Json()
        self._own += secrets_among(value.items())
        for key, member in value.items():
            if self._room <= 0:
                return members | {"…": f"{len(value) - len(members):,} more"}
            self._room -= len(name := self.name(key)[:100])
            members[name] = self.arguments(member, depth + 1, secret=secret or is_secret_name(key))
        return members
