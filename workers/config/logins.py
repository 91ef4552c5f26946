"""What Pipeyard remembers of each entry's login, beside the tokens that the SDK keeps.

Nothing here needs the SDK or httpx, since reading a config has to know which login an entry has.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from ...bus import codec, errors
from ...bus.errors import Fault
from ...bus.system import paths
from .launch import Launch

T = TypeVar("T")


class Settings(Struct, kw_only=True, rename="camel"):
    """The `oauth` object of a server's entry, after other spellings have been translated."""

    client_id: str | None = None
    client_secret: str | None = None
    issuer: str | None = None
    scopes: list[str] | None = None
    redirect_uri: str | None = None
    metadata_url: str | None = None
    resource: str | None = None
    client_metadata_url: str | None = None
    grant: Literal["authorization_code", "client_credentials"] | None = None

    @property
    def needs_no_user(self) -> bool:
        return self.grant == "client_credentials"

    def redirect(self) -> str | None:
        """Where the browser comes back to. Port 0 is any free port, and None leaves it all to the SDK."""
        if not self.redirect_uri:
            # The SDK's own path holds a hash of the issuer, which these clients cannot have registered.
            is_plain = self.client_metadata_url or (self.client_id and not self.issuer)
            return "http://127.0.0.1:0/callback" if is_plain else None
        address = urlsplit(self.redirect_uri)
        if address.port is None:
            return address._replace(netloc=f"{address.netloc}:0").geturl()
        return self.redirect_uri


def settings_of(launch: Launch) -> Settings:
    try:
        settings = msgspec.convert(launch.oauth or {}, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise Fault(errors.INVALID_CONFIG, f"In `oauth`: {error}.") from None
    try:
        settings.redirect()
    except ValueError as error:
        raise Fault(errors.INVALID_CONFIG, f"In `oauth`, redirectUri is no address: {error}.") from None
    if settings.needs_no_user and not (settings.client_id and settings.client_secret):
        raise Fault(errors.INVALID_CONFIG, "The grant client_credentials needs clientId and clientSecret.")
    return settings


class Record(Struct):
    """How the last login or logout left an entry."""

    epoch: str = ""  # new with each of them, because the user may have changed accounts
    logged_in: bool = False
    issuer: str | None = None  # where the entry's client ID was first used, if its config does not say
    asked: tuple[str, ...] = ()  # the scopes that the login asked for
    by_url: bool = False  # the SDK has its tokens under the URL alone, not under the entry's account


class Demand(Struct):
    """What the server has asked for since the last login, in refusing requests."""

    scopes: tuple[str, ...] = ()
    resource_metadata: str | None = None
    widens: bool = False  # the login was accepted, but its scopes were too few


class Login:
    """The files of one entry's login."""

    def __init__(self, name: str, launch: Launch) -> None:
        self.name, self.url, self.settings = name, launch.url, settings_of(launch)
        self.account = _digest(f"{launch.entry} {launch.url} {self.settings.client_id}")
        self.record_path = _path(f"{self.account}.record")
        self._demand_path = _path(f"{self.account}.demand")

    def record(self) -> Record:
        return _load(self.record_path, Record) or Record()

    def save(self, record: Record) -> None:
        paths.write_atomically(self.record_path, codec.dumps(record))

    def demand(self) -> Demand | None:
        return _load(self._demand_path, Demand)

    def add_demand(self, new: Demand) -> None:
        """Several tools may each ask for a scope, and one login should satisfy them all."""
        old = self.demand() or Demand()
        scopes = tuple(dict.fromkeys(old.scopes + new.scopes))
        both = Demand(scopes, new.resource_metadata or old.resource_metadata, old.widens or new.widens)
        with suppress(OSError):  # the refusal is what the caller needs to hear of
            paths.write_atomically(self._demand_path, codec.dumps(both))

    def forget_demand(self) -> None:
        _remove(self._demand_path)

    def migrate(self, names: Iterable[str]) -> None:
        """Version 1 had one login for each URL, marked by a file. It passes to the entries that have the URL
        when it is first seen, which are `names`. Only a config can tell those, so this runs when one is read."""
        marker = _path(f"{_digest(self.url)}.login")
        with suppress(OSError):
            if os.path.getsize(marker) == 0:
                paths.write_atomically(marker, codec.dumps(list(names)))
            if not os.path.exists(self.record_path) and self.name in (_load(marker, list[str]) or ()):
                self.save(Record(logged_in=True, by_url=True))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:24]


def _path(name: str) -> str:
    return os.path.join(paths.state_dir("oauth"), name)


def _load(path: str, kind: type[T]) -> T | None:
    try:
        with open(path, "rb") as file:
            return codec.decode(file.read(), kind)
    except (OSError, ValueError):
        return None


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
