"""What each further server costs, and the first call of all, in turn with mcp-mux."""

import itertools
import statistics
import sys

from support import flaky, wait_for

from . import peers
from .clients import StdioClient
from .harness import Row, in_milliseconds, race, seconds

_COUNT = 11
# The small server, which is held back until 100 ms after its start.
_SLOW = (
    "import runpy, sys, time; sys.argv.pop(0); server = runpy.run_path(sys.argv[0]); "
    "time.sleep(max(0, 0.1 - time.process_time())); sys.argv[1:] = []; server['main']()"
)


def _server(number):
    return [sys.executable, "-S", "-c", _SLOW, flaky()["command"][-1], str(number)]


def _megabytes(yard):
    """The proportional set size of all but the servers themselves."""
    everything = {
        child for process in yard.processes() for child in (process, *process.children(recursive=True))
    }
    ours = [process for process in everything if process.cmdline()[:4] != _server(0)[:4]]
    return sum(process.memory_full_info().pss for process in ours) / 1e6


class _Gateway:
    def __init__(self, yard, command_for):
        self.yard, self._command_for, self._numbers, self.clients = yard, command_for, itertools.count(), []

    def call_another(self):
        self.clients.append(StdioClient(self.yard, *self._command_for(next(self._numbers))))
        self.clients[-1].echo()


def run(yard):
    servers = {f"s{number}": {"command": _server(number)} for number in range(3 * _COUNT)}
    with peers.mux(yard) as mux, peers.as_installed(yard, servers=servers) as ours:
        gateways = {
            "Pipeyard": _Gateway(ours, lambda number: [ours.command, "serve", "--server", f"s{number}"])
        }
        ours.ok("history")
        if mux:
            gateways["mcp-mux"] = _Gateway(yard, lambda number: [*mux, *_server(number)])

        for gateway in gateways.values():
            gateway.call_another()
        one = {name: _megabytes(gateway.yard) for name, gateway in gateways.items()}
        times = race({name: gateway.call_another for name, gateway in gateways.items()}, _COUNT - 2)
        eleven = {name: _megabytes(gateway.yard) for name, gateway in gateways.items()}
        further = {name: (eleven[name] - one[name]) / (_COUNT - 1) for name in gateways}
        for measure, sizes in (("Memory for each further server", further), ("Eleven servers", eleven)):
            yield Row(measure, ", ".join(f"{name} {size:.1f} MB" for name, size in sizes.items()))
        yield Row("First call to a further server", in_milliseconds(times, 0))

        cold = {name: [] for name in gateways}
        for _, (name, gateway) in itertools.product(range(9), gateways.items()):
            while gateway.clients:
                gateway.clients.pop().close()
            if gateway.yard is ours:
                ours.run("down")
            else:
                yard.run("stop", "--force", program=mux)
            wait_for(lambda gateway=gateway: not gateway.yard.processes())
            cold[name].append(seconds(gateway.call_another))
        times = {name: statistics.median(measured) for name, measured in cold.items()}
        yield Row("First call with nothing running", in_milliseconds(times, 0))
