"""The official conformance suite, on both sides of Pipeyard. `ops/conformance server` or `client` runs one."""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from conformance_client import player

from pipeyard.bus.errors import DENIED, Fault
from support import BIN, ROOT, Yard, wait_for
from support.servers import free_port, listens

SERVER_SCENARIOS = {"2025-11-25": 30, "2026-07-28": 37}
CLIENT_SCENARIOS = {"2025-11-25": 18, "2026-07-28": 32}
# The suite scores none of these. The first must pass all the same; the others are not implemented.
CLIENT_EXTRAS = ["auth/client-credentials-basic", "json-schema-2020-12-preservation"]
UNSUPPORTED = {
    "auth/client-credentials-jwt",
    "auth/dpop",
    "auth/dpop-nonce",
    "auth/enterprise-managed-authorization",
    "auth/wif-jwt-bearer",
}
# In these, the right end is that the client refuses to go on.
REFUSALS = {
    "auth/iss-normalized",
    "auth/iss-supported-missing",
    "auth/iss-unexpected",
    "auth/iss-wrong-issuer",
    "auth/metadata-issuer-mismatch",
    "auth/resource-mismatch",
    "auth/scope-retry-limit",
}
LATE_ON_A_BUSY_MACHINE = ("client-sse-retry-timing", "WARNING")
SUITE = ["node", "--require", ROOT / "ops/loopback.cjs", BIN / "conformance"]


def fixture() -> Path:
    """The folder of the fixture's package, which only the SDK's source distribution has."""
    folder, wanted = ROOT / ".tools/conformance", f"mcp-{version('mcp')}"
    server = folder / wanted / "examples/servers/everything-server"
    if not server.exists():
        download = ["download", "--quiet", "--no-deps", "--no-binary", "mcp", wanted.replace("-", "==")]
        subprocess.run([sys.executable, "-m", "pip", *download, "--dest", folder], check=True)
        unpack = ["tar", "-xzf", f"{wanted}.tar.gz", server.relative_to(folder)]
        subprocess.run(unpack, cwd=folder, check=True)
    return server


def required(revision: str, side: str) -> list[str]:
    listing = subprocess.check_output([*SUITE, "list", "--requirements", revision], text=True)
    return re.findall(r"- (\S+)", listing.partition(f"{side} scenarios")[2].partition("\n\n")[0])


def upstream(yard: Yard, transport: str) -> dict:
    if transport == "stdio":
        run = "from mcp_everything_server.server import mcp; mcp.run('stdio')"
        return {"command": [sys.executable, "-c", run], "cwd": str(fixture())}
    port, quiet = free_port(), subprocess.DEVNULL
    yard.start(
        "-m",
        "mcp_everything_server",
        "--port",
        port,
        program=[sys.executable],
        cwd=fixture(),
        stdout=quiet,
        stderr=quiet,
    )
    wait_for(lambda: listens(port), 60)
    return {"url": f"http://127.0.0.1:{port}/mcp"}


@contextmanager
def new_yard():
    with tempfile.TemporaryDirectory(prefix="conformance-") as folder:
        yard = Yard(folder)
        try:
            yield yard
        finally:
            yard.close()


def run_suite(yard: Yard, revision: str, *arguments) -> None:
    options = ["--requirements", revision, "-o", yard.folder / "results"]
    subprocess.run([*SUITE, *arguments, *options], env=yard.env, capture_output=True, timeout=600)


def failures(yard: Yard, scenarios: list[str], statuses: tuple[str, ...]) -> dict[str, list[str]]:
    results, found = yard.folder / "results", {}
    for scenario in scenarios:
        reports = [
            path
            for path in results.rglob("checks.json")
            if re.fullmatch(rf"(server-)?{scenario}-\d{{4}}-.*", str(path.parent.relative_to(results)))
        ]
        checks = [check for report in reports for check in json.loads(report.read_text())]
        failed = [
            f"{check['id']}: {check.get('errorMessage') or check['description']}"
            for check in checks
            if check["status"] in statuses and (check["id"], check["status"]) != LATE_ON_A_BUSY_MACHINE
        ]
        if failed or not checks:
            found[scenario] = failed or ["it did not run"]
    return found


def report(title: str, scenarios: list[str], expected: int, failed: dict[str, list[str]]) -> bool:
    missed = [scenario for scenario in scenarios if scenario in failed]
    passed = len(scenarios) - len(missed)
    print(f"{title}: {passed}/{expected}", flush=True)
    for scenario in missed:
        print(f"  {scenario}", *failed[scenario], sep="\n    ")
    return passed == expected


def as_server(revision: str, transport: str) -> bool:
    """The suite calls Pipeyard, which has the Python SDK's fixture server behind it."""
    scenarios = required(revision, "Server")
    with new_yard() as yard:
        yard.configure(servers={"fixture": upstream(yard, transport) | {"protocol": revision}})
        url = f"{yard.http('--no-auth')}/servers/fixture/mcp"
        yard.ok("verify")
        run_suite(yard, revision, "server", "--url", url)
        failed = failures(yard, scenarios, ("FAILURE",))
    return report(f"{revision}, upstream over {transport}", scenarios, SERVER_SCENARIOS[revision], failed)


def as_client(revision: str) -> bool:
    """Pipeyard calls the suite's mock servers."""
    scenarios = required(revision, "Client")
    with new_yard() as yard, player(yard, UNSUPPORTED) as (port, errors):
        relay = shlex.join([sys.executable, "-IS", str(ROOT / "ops/conformance_relay.py"), str(port)])
        run_suite(yard, revision, "client", "--command", relay, "--timeout", "500000")
        failed = failures(yard, scenarios + CLIENT_EXTRAS, ("FAILURE", "WARNING"))
    for scenario in scenarios + CLIENT_EXTRAS:
        error = errors.get(scenario)
        refused = isinstance(error, Fault) and error.code == DENIED
        ended_right = refused if scenario in REFUSALS else error is None
        if not ended_right:
            failed.setdefault(scenario, []).append(f"It ended with {error!r:.500}")
    scored = report(f"{revision}, as a client", scenarios, CLIENT_SCENARIOS[revision], failed)
    return report(f"{revision}, as a client, unscored", CLIENT_EXTRAS, len(CLIENT_EXTRAS), failed) and scored


def main(sides: list[str]) -> int:
    if not set(sides) <= {"server", "client"}:
        sys.exit("Usage: ops/conformance [server] [client]")
    passed = []
    if "server" in sides:
        passed += [as_server(revision, over) for revision in SERVER_SCENARIOS for over in ("http", "stdio")]
    if "client" in sides:
        passed += [as_client(revision) for revision in CLIENT_SCENARIOS]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["server", "client"]))
