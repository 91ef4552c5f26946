"""The JavaScript client, installed from its packed file, in Node and in a browser."""

import json
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import client_types
import pytest

from pipeyard import __version__
from support import BIN, ROOT, flaky
from support.browser import browser, page  # noqa: F401 (fixtures)
from support.crew import Crew, make_repository
from support.json_api import Api

pytestmark = pytest.mark.xdist_group("javascript")

HERE = Path(__file__).parent
IN_A_PAGE = """async (front) => {
    const [library, { runChecks }] = [await import("/node_modules/pipeyard/index.js"), await import("/checks.js")];
    return runChecks(library, front, "browser");
}"""


@pytest.fixture(scope="module")
def yard(node, module_yard):
    """Its project has the package installed."""
    yard = Crew(module_yard).yard
    upper = [{"cmd": "tr", "args": ["a-z", "A-Z"]}]
    yard.configure(servers={"fx": flaky()}, pipes={"upper": upper}, allow_commands=["sh"])
    yard.ok("agent", "grant")
    yard.write("package.json", {"type": "module"})
    npm = {"program": ["npm", "--offline", "--no-audit", "--no-fund", "--no-update-notifier"]}
    yard.ok("install", f"./{yard.ok('pack', ROOT / 'adapters/js', **npm).strip()}", **npm)
    for name in ("checks.js", "usage.ts"):
        shutil.copy(HERE / name, yard.project)
    return yard


@pytest.fixture(scope="module")
def site(yard):
    handler = partial(SimpleHTTPRequestHandler, directory=yard.project)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def front(yard, site):
    api = Api.of_front(yard, "--allow-origin", f"{site}/")
    return {"url": api.url, "token": api.token}


def failures(results):
    assert len(results) > 10
    return {name: result for name, result in results.items() if result != "ok"}


def run_module(yard, source, **options):
    return yard.ok("--input-type=module", "-e", source, program=["node"], **options)


def test_the_checks_pass_in_node(yard, front):
    source = f"""
        import * as library from "pipeyard";
        import {{ runChecks }} from "./checks.js";
        console.log(JSON.stringify(await runChecks(library, {json.dumps(front)}, "node")));
    """
    assert failures(json.loads(run_module(yard, source))) == {}


def test_the_checks_pass_in_a_page_of_an_allowed_origin(page, site, front):  # noqa: F811
    page.goto(site)
    assert failures(page.evaluate(IN_A_PAGE, front)) == {}


def test_a_page_of_another_origin_can_do_nothing_even_with_the_token(page, yard, site, front):  # noqa: F811
    page.goto(site.replace("127.0.0.1", "localhost"))
    attempt = """async (front) => {
        const { Yard } = await import("/node_modules/pipeyard/index.js");
        return new Yard(front).fifos.put("intruder", "x").catch((error) => error.code);
    }"""
    assert page.evaluate(attempt, front) == "NO_ANSWER"
    assert "intruder" not in yard.ok("fifo", "ls")


def test_a_plan_is_given_as_data(yard, front):
    make_repository(yard.project)
    source = f"""
        import {{ Yard }} from "pipeyard";
        const {{ jobs }} = new Yard({json.dumps(front)});
        await jobs.start({{ agent: "stand-in", tasks: {{ a: {{ prompt: "[[run: touch a]]" }} }} }}, {{ name: "js" }});
        console.log((await jobs.wait("js")).tasks[0].state);
    """
    assert run_module(yard, source) == "merged\n"


def test_the_installed_types_accept_right_use_and_reject_wrong(yard):
    flags = ["--strict", "--noEmit", "--target", "es2023", "--module", "nodenext"]
    yard.ok(*flags, "usage.ts", program=[BIN / "tsc"])


def test_the_types_and_the_version_are_those_of_the_api():
    assert {path: path.read_text() for path in client_types.files()} == client_types.files(), (
        "Run ops/client_types.py."
    )
    assert json.loads((ROOT / "adapters/js/package.json").read_text())["version"] == __version__


def test_the_examples_of_the_manual_run(yard, front):
    client, engine = re.findall(
        r"```js\n(.*?)```", (ROOT / "doc/reference/javascript.md").read_text(), re.DOTALL
    )
    yard.write("token", front["token"] + "\n")
    yard.write("build.log", "fine\nError: no disk\n")
    client = client.replace("http://127.0.0.1:8765", front["url"]).replace(
        '"writer"', '"writer", {kind: "plain"}'
    )
    assert run_module(yard, client).count("Error: no disk") == 2
    assert run_module(yard, engine) == "ERROR: NO DISK\n"
