"""The shape of what is known about a host, and the translation of an entry by it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from ....bus.codec import Json, is_object
from ....bus.errors import suggestion
from .. import placeholders
from ..document import Keys, is_comment
from ..model import ServerEntry
from ..placeholders import Expand
from . import meanings
from .meanings import Meaning, ours
from .places import Place, Source
from .reading import Reading, Setting, lookup
from .rules import Rule

OUR_OAUTH_KEYS = (
    "clientId",
    "clientSecret",
    "issuer",
    "redirectUri",
    "metadataUrl",
    "resource",
    "clientMetadataUrl",
)
OAUTH_KEYS = {f"oauth.{key}": ours(f"oauth.{key}") for key in OUR_OAUTH_KEYS} | {
    "oauth.scope": meanings.SCOPES,
    "oauth.scopes": meanings.SCOPES,
    "oauth.callbackPort": meanings.CALLBACK_PORT,
    "oauth.grant": meanings.GRANT,
}

# Entries get copied from host to host, so a key that restricts binds in every host's file.
COMMON_KEYS = {
    "command": meanings.COMMAND,
    "type": meanings.TRANSPORT,
    "envFile": ours("env_file"),
    "timeout": meanings.duration("timeout", "ms", resets=False),
    "enabled": meanings.ENABLED,
    "disabled": meanings.DISABLED,
    **dict.fromkeys(("tools", "includeTools", "enabled_tools", "enabledTools"), meanings.ONLY_TOOLS),
    **dict.fromkeys(("excludeTools", "disabled_tools", "disabledTools"), meanings.HIDDEN_TOOLS),
    "sandboxEnabled": meanings.SANDBOX,
    "exposure": meanings.EXPOSURE,
    "toolExposure": meanings.TOOL_EXPOSURE,
    **dict.fromkeys(("alwaysAllow", "autoApprove", "trust"), meanings.APPROVAL),
    "name": meanings.LABEL,
}
PLUGINS = "only the host can start the servers of its plugins"
FORMER = "the host used to read this file, and now keeps its servers elsewhere"
_OUR_KEYS = {key: ours(key) for key in ServerEntry.__struct_encode_fields__}


@dataclass(frozen=True)
class Unread:
    """Servers that a host has and that we do not read, to be mentioned where they exist."""

    key: str  # empty for the whole file
    places: tuple[Place, ...]
    why: str


@dataclass(frozen=True, eq=False)
class Dialect:
    title: str
    places: tuple[Place, ...] = ()  # of its servers, the strongest first
    tables: tuple[Keys, ...] = (("mcpServers",),)  # where the entries stand in a file
    flat: bool = False  # or else at its top
    # What becomes of two entries of one name: the stronger stands alone, or their keys are merged, or
    # one that does not say what to run only adjusts the other.
    layering: Literal["replace", "merge", "adjust"] = "replace"
    expand: Expand = placeholders.shell
    keys: dict[str, Meaning] = field(default_factory=dict[str, Meaning])  # beside COMMON_KEYS
    implied: Json = field(default_factory=dict[str, object])  # our keys, where nothing else sets them
    gates: tuple[Rule, ...] = ()  # these reject one file's entry, and a weaker one takes its place
    rules: tuple[Rule, ...] = ()
    variables: dict[str, Meaning] = field(default_factory=dict[str, Meaning])  # defaults for its entries
    unread: tuple[Unread, ...] = ()
    callback: str = "http://localhost:{port}/callback"
    callback_port: int | None = None  # where a registered client is called back, if the entry does not say
    passes_environment: bool = True  # the host gives a server all of its variables
    project_variable: str = ""  # in which the host tells a server the project's folder
    runs_commands: bool = False  # a value that starts with `!`
    checked: str = ""  # against what this description was checked

    @cached_property
    def _known(self) -> dict[str, Meaning]:
        return _OUR_KEYS | OAUTH_KEYS | COMMON_KEYS | self.keys

    @cached_property
    def _rank(self) -> dict[str, int]:
        """Keys are read in the order of the tables, so that the host's own spelling wins."""
        return {key: index for index, key in enumerate([*_OUR_KEYS, *OAUTH_KEYS, *COMMON_KEYS, *self.keys])}

    @cached_property
    def _groups(self) -> set[str]:
        """The keys, such as `oauth`, whose members have meanings of their own."""
        return {key.partition(".")[0] for key in self._known if "." in key}

    def _leaves(self, entry: Json) -> Iterator[tuple[str, ...]]:
        for key, value in entry.items():
            if key in self._groups and is_object(value):
                yield from ((key, name) for name, member in value.items() if member is not None)
            elif value is not None:
                yield (key,)

    def translate(self, reading: Reading, layers: list[tuple[Source, Json]]) -> None:
        """Fill the reading from its raw entry, which was merged from these layers."""
        known = self._known
        for keys in sorted(self._leaves(reading.raw), key=lambda keys: self._rank.get(".".join(keys), 0)):
            source = next(source for source, raw in layers if lookup(raw, keys) is not None)
            setting = Setting(".".join(keys), lookup(reading.raw, keys), source)
            if meaning := known.get(setting.key):
                meaning.apply(reading, setting)
            elif not is_comment(keys[-1]):
                reading.notes.append(
                    f"{setting.where} is unknown, and ignored.{suggestion(setting.key, known)}"
                )

    def add_redirect(self, reading: Reading) -> None:
        if is_object(oauth := reading.ours.get("oauth")):
            reading.ours["oauth"] = self._with_redirect(oauth)

    def _with_redirect(self, oauth: Json) -> Json:
        """An authorization server compares the redirect address letter by letter, and each host has its own."""
        oauth = dict(oauth)
        port, address = oauth.pop("callbackPort", None), str(oauth.get("redirectUri") or "")
        if re.fullmatch(r"[\w.]*:\d+", address):  # Kiro leaves out the scheme and the path
            host, _, port = address.partition(":")
            address = self.callback.format(port=port).replace("127.0.0.1", host or "127.0.0.1")
        elif address and port:
            address = re.sub(
                r"^(http://(?:localhost|127\.0\.0\.1|\[::1\]))(?=/|$)", rf"\g<1>:{port}", address
            )
        elif not address and (port := port or (oauth.get("clientId") and self.callback_port)):
            address = self.callback.format(port=port)
        return oauth | ({"redirectUri": address} if address else {})


def our_entry(reading: Reading) -> None:
    """An entry of pipes.json stays as it is, but for the older spellings in `oauth`."""
    reading.ours = dict(reading.raw)
    if is_object(given := reading.raw.get("oauth")):
        reading.ours["oauth"] = {key: value for key, value in given.items() if key != "scope"}
        if scopes := given.get("scopes") or given.get("scope"):
            meanings.SCOPES.apply(reading, Setting("oauth.scopes", scopes, reading.source))


OURS = Dialect("Pipeyard", tables=(("servers",),), passes_environment=False)
BUILT_IN = Dialect("Pipeyard", expand=placeholders.literal, passes_environment=False)
