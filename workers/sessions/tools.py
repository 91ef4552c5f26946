"""The session API's tools. The combined endpoint lists them only when there is an owner file."""

from .arguments import BashArgs, BatchArgs, CreateArgs, DeleteArgs, ListArgs, ReadArgs, SendArgs, StopArgs

TOOLS = [ListArgs, ReadArgs, SendArgs, StopArgs, BashArgs, CreateArgs, DeleteArgs, BatchArgs]
