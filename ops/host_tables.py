"""Writes doc/reference/discovery-hosts.md from the descriptions of the hosts. Run it with .venv/bin/python."""

import re
import textwrap
from pathlib import Path

from pipeyard.workers.config import placeholders
from pipeyard.workers.config.discovery import dialect, search

PAGE = Path(__file__).parents[1] / "doc/reference/discovery-hosts.md"
INTRODUCTION = """\
# Hosts' files and keys

This page lists what [discovery](discovery.md) reads of each host: its files of servers, from the strongest to the
weakest, the settings that bear on them, and the keys of an entry. Each means here what it means to its host, but for
[the exceptions](#exceptions) at the end. `ops/host_tables.py` writes the page from the code.

A relative path is looked for from the caller's folder up to the repository's root. `<apps>` is
`~/Library/Application Support` or `$XDG_CONFIG_HOME`, and `<repository>` is the repository's main checkout.

## Every host

Unless a host's section says otherwise, entries stand under `mcpServers`, a stronger entry replaces a weaker one of
its name, `timeout` is in milliseconds, and a login returns to `http://localhost:PORT/callback`. Any entry may have
[Pipeyard's own keys](servers.md#entries), and these:
"""
USUAL = dialect.Dialect("")
# A key whose description has one of these phrases is explained. The others are only named.
EXCEPTIONAL = ("not honoured", "not read", "unusable", "Off until enabled", "its sandbox", "`timeout`, in s")
PLACEHOLDERS = {
    placeholders.shell: "`${VAR}`, `${VAR:-default}`",
    placeholders.gemini: "`$VAR`, `${VAR}`, `${VAR:-default}`",
    placeholders.editor: "`${VAR}`, `${env:VAR}`, `${file:PATH}`, `${input:ID}`, `${workspaceFolder}`",
    placeholders.opencode: "`{env:VAR}`, `{file:PATH}`",
    placeholders.literal: "",
}
LAYERING = {
    "replace": "",
    "merge": "Entries of one name are merged.",
    "adjust": "An entry that names nothing to run only adjusts the weaker one.",
}


def code(names):
    return ", ".join(f"`{name}`" for name in dict.fromkeys(names) if name)


def files(place):
    text = f"the text of `${place.paths[0]}`" if place.inline else code(place.paths)
    remarks = {
        f"under `{'.'.join(place.within)}`": place.within,
        f"under `{place.table}`": place.table,
        "up to `/`": place.beyond_repository,
        "the outermost first": place.outermost_first,
        "the first that exists": place.only_first,
        f"unless `{place.unless}` is set": place.unless,
    }
    holding = ", ".join(remark for remark, holds in remarks.items() if holds)
    return f"{text} ({holding})" if holding else text


def wrapped(text, indent=""):
    """Lines of at most 120 columns, with no break inside code."""
    glued = re.sub(r"`[^`]*`", lambda match: match[0].replace(" ", "\0"), text)
    lines = textwrap.fill(
        glued, 120, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return lines.replace("\0", " ")


def described(meanings):
    return [(key, meaning.text) for key, meaning in meanings.items()]


def settings(host):
    """Each of the host's settings and variables, with what it does here."""
    return [(rule.key, rule.effect.text) for rule in (*host.gates, *host.rules)] + described(host.variables)


def is_exception(text):
    return any(phrase in text for phrase in EXCEPTIONAL)


def remarks(host):
    sentences = {
        f"Entries stand under {code('.'.join(table) for table in host.tables)}.": host.tables != USUAL.tables,
        "Entries may also stand at the top of a file.": host.flat,
        LAYERING[host.layering]: host.layering != USUAL.layering,
        f"A login returns to `{host.callback.format(port='PORT')}`.": host.callback != USUAL.callback,
        f"A registered OAuth client uses port {host.callback_port}.": host.callback_port,
        f"A local server gets `{host.project_variable}`.": host.project_variable,
        f"Checked against {host.checked}.": host.checked,
    }
    return " ".join(sentence for sentence, holds in sentences.items() if holds)


def key_lists(meanings):
    usual = {key: text for key, text in described(meanings) if not is_exception(text)}
    idle = [key for key, text in usual.items() if text.startswith("No effect")]
    return {"Keys": code(key for key in usual if key not in idle), "Keys with no effect": code(idle)}


def bullets(lists):
    return "\n".join(wrapped(f"- {label}: {items}", "  ") for label, items in lists.items() if items)


def section(host):
    ranks = [wrapped(f"{n}. {files(place)}", "   ") for n, place in enumerate(host.places, 1)]
    others = [place for rule in (*host.gates, *host.rules) for place in rule.places]
    lists = {
        "Other files": ", ".join(files(place) for place in dict.fromkeys(others) if place not in host.places),
        "Settings": code(key for key, text in settings(host) if not is_exception(text)),
        **key_lists(host.keys),
        "Placeholders": PLACEHOLDERS[host.expand] + ", `!command`" * host.runs_commands,
    }
    return "\n\n".join([f"## {host.title}", "\n".join(ranks), wrapped(remarks(host)), bullets(lists)])


def exceptions_of(host):
    for key, text in described(host.keys) + settings(host):
        if is_exception(text):
            yield f"`{key}`", text
    known = {*host.places, *(place for rule in host.rules for place in rule.places)}
    for unread in host.unread:
        elsewhere = ", ".join(files(place) for place in unread.places if place not in known)
        yield f"`{unread.key}`" + f" in {elsewhere}" * bool(elsewhere), f"Reported as not read: {unread.why}"


def exceptions():
    """One row for each description, naming together the hosts that have the same keys for it."""
    by_text = {}
    for host in (dialect.Dialect("Every host", keys=dialect.COMMON_KEYS), *search.HOSTS):
        for name, text in exceptions_of(host):
            by_text.setdefault(text, {}).setdefault(host.title, []).append(name)
    rows = ["| Key or setting | Here |", "|---|---|"]
    for text, by_host in sorted(by_text.items()):
        by_names = {}
        for title, names in by_host.items():
            by_names.setdefault(", ".join(names), []).append(title)
        where = "; ".join(f"{names} ({', '.join(titles)})" for names, titles in by_names.items())
        rows.append(f"| {where} | {text} |")
    return "\n".join(rows)


def page():
    parts = [INTRODUCTION.strip(), bullets(key_lists(dialect.COMMON_KEYS))]
    parts += [section(host) for host in search.HOSTS if host.places]
    return "\n\n".join([*parts, "## Exceptions", exceptions()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
