"""Writes doc/reference/discovery-hosts.md from the descriptions of the hosts. Run it with .venv/bin/python."""

from pathlib import Path
from string import ascii_uppercase

from pipeyard.workers.config import placeholders
from pipeyard.workers.config.discovery import dialect, search

PAGE = Path(__file__).parents[1] / "doc/reference/discovery-hosts.md"
INTRODUCTION = """\
# Hosts' files and keys

What [discovery](discovery.md) reads of each host, and what each key does here. `ops/host_tables.py` writes
this page from the descriptions in `workers/config/discovery/`.

Files of servers are listed from the strongest to the weakest, and settings name their files by letter.
A relative path is looked for in the caller's folder and upward to the repository's root, or further where
it says so. `<apps>` is `~/Library/Application Support` or
`$XDG_CONFIG_HOME`, and `<repository>` is the main checkout of the caller's repository.
"""
PLACEHOLDERS = {
    placeholders.shell: "`${VAR}`, `${VAR:-default}`",
    placeholders.gemini: "`$VAR`, `${VAR}`, `${VAR:-default}`",
    placeholders.editor: "`${env:VAR}`, `${VAR}`, `${file:PATH}`, `${input:ID}`, `${workspaceFolder}` and the like",
    placeholders.opencode: "`{env:VAR}`, `{file:PATH}`",
    placeholders.literal: "none",
}
LAYERING = {
    "replace": "the stronger stands alone",
    "merge": "their keys are merged",
    "adjust": "the stronger stands alone, unless it names nothing to run and so only adjusts the other",
}


def code(names):
    return ", ".join(f"`{name}`" for name in names)


def files(place):
    text = f"the text of `${place.paths[0]}`" if place.inline else code(place.paths)
    remarks = {
        f"under `{'.'.join(place.within)}`": place.within,
        f"with the key `{place.table}`": place.table,
        "up to `/`": place.beyond_repository,
        "the outermost first": place.outermost_first,
        "only the first that exists": place.only_first,
        f"unless `{place.unless}` is set": place.unless,
    }
    return ", ".join([text, *(remark for remark, holds in remarks.items() if holds)])


def table(heads, rows):
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([f"| {' | '.join(heads)} |", "|" + "---|" * len(heads), *lines]) if lines else ""


def key_table(keys):
    by_text = {}
    for key, meaning in keys.items():
        by_text.setdefault(meaning.text, []).append(key)
    return table(("Key of an entry", "Here"), ((code(names), text) for text, names in by_text.items()))


def section(host):
    settings = [(rule.key, rule.places, rule.effect.text) for rule in (*host.gates, *host.rules)]
    settings += [(unread.key, unread.places, f"Reported as not read: {unread.why}") for unread in host.unread]
    places = dict.fromkeys([*host.places, *(place for _, used, _ in settings for place in used)])
    letters = dict(zip(places, ascii_uppercase, strict=False))
    grouped = {}
    for key, used, text in settings:
        grouped.setdefault((", ".join(map(letters.get, used)), text), []).append(key)
    rows = [
        (code(keys) if all(keys) else "The whole file", where, text)
        for (where, text), keys in grouped.items()
    ]
    listing = [
        (letters[place], place.scope, "Servers" if place in host.places else "Settings", files(place))
        for place in places
    ]
    rows += [(f"`{name}`", "The environment", meaning.text) for name, meaning in host.variables.items()]
    port = f", with {host.callback_port} for a registered client" if host.callback_port else ""
    facts = [
        f"- Entries stand under {code('.'.join(keys) for keys in host.tables)}{', or at the top' * host.flat}. "
        f"Of two with one name, {LAYERING[host.layering]}.",
        f"- Placeholders: {PLACEHOLDERS[host.expand]}{', `!command`' * host.runs_commands}.",
        f"- Redirect address: `{host.callback.format(port='PORT')}`{port}.",
    ]
    if host.implied.get("progress_resets_timeout"):
        facts.append("- Progress resets the default timeout.")
    if host.project_variable:
        facts.append(f"- A local server gets `{host.project_variable}`.")
    if host.passes_environment:
        facts.append(
            "- The host passes on its environment; here a server gets [part of it](discovery.md#environment)."
        )
    facts.append(f"- Checked against {host.checked}.")
    parts = [
        f"## {host.title}",
        table(("", "Scope", "Holds", "Files"), listing),
        "\n".join(facts) if host.places else "",
        key_table(host.keys),
        table(("Setting", "Where", "Here"), rows),
    ]
    return "\n\n".join(filter(None, parts))


def page():
    common = key_table(dialect.COMMON_KEYS | {"oauth.scope": dialect.OAUTH_KEYS["oauth.scope"]})
    shared = "These hold in every host's file, as do [Pipeyard's own keys](servers.md#entries)."
    parts = [INTRODUCTION.strip(), "## Every host", shared, common, *map(section, search.HOSTS)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
