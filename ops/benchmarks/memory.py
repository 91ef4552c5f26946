"""What stdio clients cost, as the proportional set size of every process that they bring to life."""

from support import flaky

from . import peers
from .clients import StdioClient
from .harness import Row


def _megabytes(yard, *command):
    """With ten clients, and for each of twenty more."""
    clients, totals = [], []
    for count in (10, 30):
        while len(clients) < count:
            clients.append(StdioClient(yard, *command))
            clients[-1].echo()
        processes = set(yard.processes())
        processes |= {child for process in processes for child in process.children(recursive=True)}
        totals.append(sum(process.memory_full_info().pss for process in processes) / 1e6)
    for client in clients:
        client.close()
    return totals[0], (totals[1] - totals[0]) / 20


def run(yard):
    yard.configure(servers={"flaky": flaky()})
    sizes = {"Pipeyard": _megabytes(yard, yard.command, "serve", "--server", "flaky")}
    yard.ok("down")
    with peers.mux(yard) as mux:
        sizes |= {"mcp-mux": _megabytes(yard, *mux, *flaky()["command"])} if mux else {}
    each = ", ".join(f"{name} {size[1]:.2f} MB" for name, size in sizes.items())
    yield Row("Each further stdio client", each)
    ten = ", ".join(f"{name} {size[0]:.0f} MB" for name, size in sizes.items())
    yield Row("Ten stdio clients on one server, all processes", ten)
