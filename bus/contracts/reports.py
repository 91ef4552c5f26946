"""Reports as plain text, the same for a terminal and for a model."""

from ..codec import Json
from ..system.text import one_line, printable, table


def balance_sheet(sheet: Json) -> str:
    if not sheet["total"]["runs"]:
        return f"No pipe has run yet. {sheet['note']}"
    heads = ("RUNS", "FAILED", "CHARS IN", "CHARS OUT", "EXPANDED", "SAVED", "~TOKENS SAVED", "MEAN MS")
    rows = [("total", sheet["total"])]
    rows += [
        (f"{by} {name or '-'}", sums)
        for by in ("pipe", "tool", "agent")
        for name, sums in sheet[f"by_{by}"].items()
    ]
    body = table(("", *heads), ((name, *(f"{number:,}" for number in sums.values())) for name, sums in rows))
    return f"{body}\n\nSaved is in, less out, less what was expanded later. {sheet['note']}"


def inventory(listing: Json) -> str:
    pipes = (
        (p["name"], one_line(" | ".join(p["nodes"]), 50), p["problem"] or p["description"])
        for p in listing["pipes"]
    )
    parts = [table(("PIPE", "NODES", "DESCRIPTION"), pipes)]
    if listing["mappings"]:
        parts.append(table(("MAPPING", "PIPE"), ((m["trigger"], m["pipe"]) for m in listing["mappings"])))
    if listing["servers"]:
        parts.append(table(("SERVER", "FROM"), ((s["name"], s["origin"]) for s in listing["servers"])))
    if listing["programs"]:
        parts.append(f"Programs on PATH: {', '.join(listing['programs'])}")
    return "\n\n".join(parts)


def verification(report: Json) -> str:
    lines = [f"problem: {problem['text']}" for problem in report["problems"]]
    for server in report["servers"]:
        lines.append(f"{'failed' if server['failed'] else 'ok'}: server {server['name']}: {server['detail']}")
    failures = len(report["problems"]) + sum(server["failed"] for server in report["servers"])
    checked = ", ".join(report["files"]) or "no config file"
    lines.append(f"Checked {checked}: {failures or 'no'} problem{'' if failures == 1 else 's'}.")
    return printable("\n".join(lines))


def fifos(rows: list[Json]) -> str:
    if not rows:
        return "No FIFO of this project holds a message."
    keys = ("name", "messages", "bytes", "leased", "bound_to")
    body = table(
        ("FIFO", "MESSAGES", "BYTES", "LEASED", "BOUND TO"), ([row[key] for key in keys] for row in rows)
    )
    return "\n".join(
        [body, *(one_line(f"{row['name']} is held up. {row['problem']}") for row in rows if row["problem"])]
    )
