"""The manual's links lead somewhere, and its examples run."""

import json
import re
import sys

import jsonschema
import pytest

from pipeyard.bus.system.limits import DEFAULTS
from pipeyard.workers.config.model import json_schema
from support import BIN, ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "doc").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "doc/reference" / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_config_examples(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    for example in re.findall(r"```json\n(\{\s*\"(?:servers|pipes|fifos|hooks)\".*?)```", text, re.DOTALL):
        jsonschema.validate(json.loads(example), json_schema())


def test_the_readme_lists_every_page_and_the_manual_every_limit():
    assert all(f"({page.relative_to(ROOT)})" in PAGES[0].read_text() for page in PAGES[1:])
    manual = "".join(page.read_text() for page in PAGES)
    assert all(name in manual for name in DEFAULTS)


def test_the_examples_of_pipes_servers_handoffs_and_python(node, yard):
    config = json.loads(blocks("pipes.md", "json")[0])
    config["servers"]["files"]["command"] = [str(BIN / "mcp-server-filesystem"), "."]  # npx would download it
    yard.configure(**config)
    yard.write("build.log", "fine\nError: no disk\n")
    yard.write("README.md", "the first line\n")
    script = "".join(blocks(page, "sh")[0] for page in ("pipes.md", "servers.md", "handoffs.md"))
    shown = yard.ok("-ec", script, program=["sh"])
    assert (
        shown.count("Error: no disk") == 6 and "the first line" in shown and "[Handoff from builder" in shown
    )
    with_a_yard, _, with_functions = blocks("python.md", "python")
    assert yard.ok("-c", with_a_yard + with_functions, program=[sys.executable]).count("no disk") == 4


def test_the_researcher_hands_over_to_the_writer_once(pi):
    findings = "\n".join(f"finding {n}: {'so it goes ' * 5}" for n in range(1, 601))
    receipt, answer = pi.yard.ok(ROOT / "examples/researcher-to-writer.sh", findings, program=["sh"]).split(
        "\n", 1
    )
    assert re.findall(r"finding (\d+)", answer) == ["20", "21", "22"]
    receipt = json.loads(receipt)
    handoff, follow_up = pi.prompts(receipt["to"])
    assert receipt["from"] in handoff and receipt["ref"] in handoff and receipt["ref"] in follow_up
    assert len(handoff.partition(" says]\n")[2]) == receipt["characters"] <= 16_000 < len(findings)
