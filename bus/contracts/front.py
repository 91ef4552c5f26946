"""The resident front. It is supervised like a worker, though its code is an adapter's."""

from ..operation import Empty, Operation
from ..wire import Route

SERVICE = Route("front", "front", "front", idle=0, revive=True)
MODULE = "adapters.front"

START = Operation(SERVICE, "start", Empty, Empty, timeout=15)  # answered once launchers can connect
