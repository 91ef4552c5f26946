"""What the front ends and the history worker share about Pi sessions."""

import os

from msgspec import Struct

from ..codec import Json
from ..context import Context
from ..errors import DEADLINE, OUTCOME_UNKNOWN, Fault
from ..system import paths
from .mcp import Tool

OWNER_VARIABLE = "PI_MCP_OWNER_CONFIG"


class PiCommand(Struct):
    """For the op `command`: one operation, with whole texts, and waiting as long as the deadline allows."""

    context: Context
    name: str
    arguments: Json
    request_id: str | None = None
    wait: bool = False


class PiFront(Struct):
    """The reply to the op `front`: what `pi serve` needs of an owner file."""

    tools: list[Tool]
    port: int | None = None
    token_file: str = ""


def named_owner_file(context: Context) -> str | None:
    named = context.owner or context.env.get(OWNER_VARIABLE)
    return context.path(named) if named else None


def default_owner_file() -> str:
    return os.path.join(paths.config_dir(), "owner.json")


def failure_of(receipt: Json) -> Fault | None:
    """A receipt that is short of success, as an error for callers that have no use for receipts."""
    status, wait = receipt.get("status"), receipt.get("wait", {})
    if status == "rejected" or (status == "skipped" and receipt["reason"] == "busy"):
        return Fault(receipt["reason"].upper(), receipt["message"], untouched=True)
    if status == "unknown":
        return Fault(DEADLINE if receipt["reason"] == "ACK_TIMEOUT" else OUTCOME_UNKNOWN, receipt["message"])
    if "error" in receipt:
        return Fault("PROVIDER_ERROR", f"Pi's model provider failed: {receipt['error']}")
    if "reason" in wait:
        return Fault(DEADLINE if wait["status"] == "timeout" else wait["reason"], wait["message"])
    return None
