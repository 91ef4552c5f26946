"""What an HTTP status says of a request that got no JSON-RPC answer: whether it ran, and what to do."""

import math
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

import httpx2 as httpx

from ....bus import errors
from ....bus.system.text import one_line
from ...config.launch import Launch
from ...config.logins import Demand, Login
from ...runtime.secrets import Redactor
from .transport import BadStatus

# Besides 4xx. A server sends 302 or 303 after it has acted, and a proxy 503 after losing a server that has.
_NOTHING_RAN = (301, 307, 308, 501, 505, 508, 511)
_CHALLENGE_PARAMETER = re.compile(r'(?:^|[\s,])(\w+)\s*=\s*(?:"([^"]*)"|([^\s,]*))')
_SCOPE = re.compile(r"[!#-\[\]-~]+")  # the characters that RFC 6749 allows
_QUOTED_BYTES = 300


class Throttled(BadStatus):
    """The server did not run the request, and wants it again later."""

    wait: float | None = None  # seconds, if it said


def host_of(url: str) -> str:
    """How messages name a server, since the rest of its URL may be a secret."""
    return urlsplit(url).netloc.rpartition("@")[2]


def retry_after(response: httpx.Response) -> float | None:
    """In seconds. A date is measured against the server's own clock, if it shows that."""
    text = response.headers.get("retry-after", "").strip()
    if re.fullmatch(r"\d{1,9}(\.\d+)?", text, re.ASCII):
        return float(text)
    with suppress(ValueError, OverflowError):
        date = response.headers.get("date")
        now = parsedate_to_datetime(date).timestamp() if date else time.time()
        return max(0.0, parsedate_to_datetime(text).timestamp() - now)
    return None


def refusal(name: str, launch: Launch, response: httpx.Response, body: bytes) -> BadStatus:
    status, wait = response.status_code, retry_after(response)
    said = Redactor(launch.secrets).text(body.decode(errors="replace"))
    message = f"{host_of(launch.url)} answered HTTP {status}: {one_line(said, _QUOTED_BYTES)}".rstrip(": ")
    demand = _demand_in(response)
    if status == 401 or (status == 403 and demand.widens):
        refused = BadStatus(errors.DENIED, _ask_for_login(name, launch, demand))
    elif status == 429 or (status == 503 and wait is not None):
        when = "later" if wait is None else f"in {math.ceil(wait)} s"
        refused = Throttled(errors.BUSY, f"{message}. Nothing ran. Try again {when}.")
        refused.wait = wait
    else:
        if "location" in response.headers:
            with suppress(ValueError):
                target = urlsplit(response.headers["location"])
                origin = f"{target.scheme}://{host_of(target.geturl())}" if target.netloc else "another path"
                message += f". It redirects to {one_line(origin, _QUOTED_BYTES)}; check the server's `url`"
        if response.is_client_error or status in _NOTHING_RAN:
            refused = BadStatus(errors.UNAVAILABLE, f"{message}.")
        else:
            refused = BadStatus(errors.OUTCOME_UNKNOWN, f"{message}. The call may have run.")
    refused.status = status
    return refused


def _demand_in(response: httpx.Response) -> Demand:
    found = _CHALLENGE_PARAMETER.findall(response.headers.get("www-authenticate", ""))
    parameters = {key.lower(): quoted or bare for key, quoted, bare in found}
    scopes = tuple(_SCOPE.findall(parameters.get("scope", "")))
    widens = parameters.get("error") == "insufficient_scope" or (response.status_code == 403 and bool(scopes))
    return Demand(scopes, parameters.get("resource_metadata"), widens)


def _ask_for_login(name: str, launch: Launch, demand: Demand) -> str:
    """Also keeps the demand, for the next login to meet."""
    if not demand.widens:
        problem = f"The server {name} wants credentials (HTTP 401)."
    elif demand.scopes:
        problem = f'The server {name} wants the scope "{" ".join(demand.scopes)}" for this.'
    else:
        problem = f"The server {name} wants a wider scope for this, and does not say which."
    if launch.oauth is None:
        return f"{problem} Check its token."
    login = Login(name, launch)
    if login.settings.needs_no_user or (demand.widens and not demand.scopes):
        return f"{problem} Check `scopes` in its `oauth`, and the client's rights."
    login.add_demand(demand)
    if demand.widens and set(demand.scopes) <= set(login.record().asked):
        problem += " The last login asked for that, so the account may lack the right."
    return f"{problem} Run `pipeyard login {name}`."
