"""What a profile adds to a warm call."""

from support import PIPEYARD, flaky

from .clients import StdioClient
from .harness import Row, in_milliseconds, race


def run(yard):
    others = [f"server{n}.*" for n in range(10)]
    rules = {
        "allow": [*others, "flaky.*"],
        "ask": ["flaky.append", "*.write_*"],
        "deny": ["agent:*", "*.delete_*"],
    }
    yard.configure(servers={"flaky": flaky()}, profiles={"limited": rules})
    serve = (PIPEYARD, "serve", "--server", "flaky")
    clients = {
        "no profile": StdioClient(yard, *serve),
        "15 rules": StdioClient(yard, *serve, "--as", "limited"),
    }
    times = race({name: client.echo for name, client in clients.items()}, rounds=40, repeats=50)
    added = times["15 rules"] / times["no profile"] - 1
    yield Row("Warm call under a profile", f"{in_milliseconds(times, 3)}: {added:+.1%}")
    for client in clients.values():
        client.close()
