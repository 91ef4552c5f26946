"""Which Temporal a request is for, if any."""

import re
from importlib import import_module

from msgspec import structs

from ...bus import errors
from ...bus.errors import Refused
from ..config.loader import Config
from ..runtime.worker import Job
from .starting import is_owners


def of(given: str | None, request: Job) -> str | None:
    """Raises Refused. The address is sent an API key, so a project's config needs trust even at the terminal."""
    if given not in (None, "off") and not is_owners(request):
        raise Refused(
            errors.DENIED, "Only the owner names a Temporal, since no profile holds on other machines."
        )
    if (address := given) is None:
        address = Config(structs.replace(request.context, served=True), tolerant=True).temporal
        if (wished := Config(request.context, tolerant=True).temporal) != address:
            fix = "Run `pipeyard trust` there, or give --temporal."
            raise Refused(
                errors.DENIED, f"This project's config names Temporal at {wished}, and is not trusted. {fix}"
            )
    if address in (None, "off"):
        return None
    if not re.fullmatch(r"([\w.-]+|\[[\w:.]+\]):\d{1,5}", address.strip()):
        raise Refused(
            errors.INVALID_ARGUMENT,
            f"{address!r} is no address of Temporal. Give one like localhost:7233, or `off`.",
        )
    try:
        import_module("temporalio")
    except ImportError:
        fix = "Install it from your clone of Pipeyard, as in `pipx install --force '.[machines]'`."
        raise Refused(errors.INVALID_CONFIG, f"Jobs on Temporal need the extra `machines`. {fix}") from None
    return address.strip()


def required(given: str | None, request: Job) -> str:
    if not (address := of(given, request)):
        raise Refused(
            errors.INVALID_ARGUMENT, 'Give --temporal ADDRESS, or put "temporal" in your pipes.json.'
        )
    return address
