"""Made-up output of the tools that agents use, in any size. The distiller's tests and benchmark share it."""

import json
import random

_VOCABULARY = """
    cache lease queue shard socket index replica batch cursor window token buffer ledger route worker schema
    filter stream record policy bucket signal header volume tenant report widget option digest quota
"""
WORDS = _VOCABULARY.split()


def phrase(seed, length=5):
    return " ".join(random.Random(seed).choices(WORDS, k=length))


def issues(count):
    def issue(n):
        url = f"https://api.example.com/repos/acme/yard/issues/{1000 + n}"
        user = {"login": f"user{n % 7}", "id": 50 + n % 7, "avatar_url": f"{url}/avatar", "type": "User"}
        return {
            **{
                name: f"{url}/{name}"
                for name in ("url", "labels_url", "comments_url", "events_url", "html_url")
            },
            "id": 2_000_000_000 + n * 7919,
            "node_id": f"I_kwDOAbCdEf{n:08}Zx9",
            "number": 1000 + n,
            "title": f"The {phrase(n)} is wrong in case {n}",
            "user": user,
            "labels": [{"id": 9, "name": "bug", "url": f"{url}/bug", "color": "d73a4a"}] * (n % 2),
            "state": "closed" if n % 3 == 0 else "open",
            "locked": False,
            "assignee": None,
            "comments": n % 5,
            "created_at": f"2026-03-{1 + n % 28:02}T10:00:00Z",
            "body": f"It gives an error 😀. {phrase(-n, 150)}",
        }

    return json.dumps([issue(n) for n in range(count)], indent=2, ensure_ascii=False)


def findings(count, odd_one=37):
    return [
        {
            "file": f"src/{WORDS[n % 30]}.py",
            "line": 10 + n,
            "severity": "high" if n == odd_one else "nit",
            "comment": f"Finding {n}: {phrase(n, 30)}",
        }
        for n in range(count)
    ]


def small_objects(count):
    return "[" + ",".join(f'{{"id":{n},"k":"v{n % 7}"}}' for n in range(count)) + "]"


def file_diff(name, hunks=3):
    """Each hunk adds 4 lines and removes 1. Every line names its file and its hunk."""
    lines = [
        f"diff --git a/{name} b/{name}",
        "index 1a2b3c4..5d6e7f8 100644",
        f"--- a/{name}",
        f"+++ b/{name}",
    ]
    for n in range(hunks):
        context = [f"     keep({name!r}, {n}, {k})" for k in range(3)]
        comments = [f"+    # About {name!r}, {n}, {phrase(k)}" for k in range(3)]
        change = [f"-    old({name!r}, {n})", *comments, f"+    new({name!r}, {n})"]
        lines += [f"@@ -{n * 50 + 1},7 +{n * 53 + 1},10 @@ def part_{n}():", *context, *change, *context]
    return "\n".join(lines) + "\n"


def diff(count):
    return "".join(file_diff(f"f{n}.py") for n in range(count))


def git_log(count, patches=False):
    return "".join(
        f"commit {n:040x}\nAuthor: A{n} <a@example.com>\nDate:   Mon Mar 2 10:00:00 2026 +0000\n\n"
        f"    Subject {n}: {phrase(n, 4)}\n    \n    Body {n}: an error in {phrase(-n, 25)}\n\n"
        + (file_diff(f"c{n}.py") + "\n")
        * patches
        for n in range(count)
    )


def grep(count):
    return "".join(
        f"src/{WORDS[n % 9]}/{WORDS[n % 30]}_{n}.py:{k * 17 + 3}:    timeout = wait_for({phrase(n * k, 4)!r})\n"
        for n in range(count)
        for k in range(1 + n % 7)
    )


def paths(count):
    return "".join(f"./{WORDS[n % 4]}/{WORDS[n % 30]}/file_{n}.txt\n" for n in range(count))


def python(count):
    """`count` classes of five methods each."""
    lines = ['"""Made-up classes."""', "", "import os", ""]
    for n in range(count):
        lines += [f"class Kind{n}:", '    """A kind.', "", "def not_a_definition():", '    """', ""]
        for k in range(5):
            body = [f"        value = step({n}, {k}, {phrase(j, 3)!r})" for j in range(6)]
            lines += [f"    def {WORDS[k]}_{n}(self, value):", *body, f"        return value + {n}", ""]
    return "\n".join(lines) + "\n"


def snapshot(count):
    """Three controls for each product, as Playwright prints them."""
    lines = [
        "### Page state",
        "- Page URL: https://shop.example/",
        "- Page Snapshot:",
        "```yaml",
        "- main [ref=e1]:",
    ]
    for n in range(count):
        lines += [
            f"  - generic [ref=g{n}]:",
            f"    - listitem [ref=i{n}]:",
            f'      - link "Product {n}" [ref=a{n}] [cursor=pointer]:',
            f"        - /url: https://shop.example/products/{n}?from=listing",
            f"      - paragraph [ref=p{n}]: {phrase(n, 20)}",
            f"      - generic [ref=h{n}]:",
            f'        - spinbutton "Amount of {n}" [ref=s{n}]',
            f'        - button "Buy {n}" [ref=b{n}] [cursor=pointer]',
        ]
    return "\n".join([*lines, "```", ""])


def report(count):
    """Every sentence, step and line of code names its section."""
    sections = ["# Review\n\nThis is the review.\n"]
    for n in range(count):
        sentences = " ".join(f"In {n} the {phrase(n * 9 + k, 8)} held." for k in range(4))
        steps = "".join(f"{k}. Step {k} of {n} is {phrase(n + k, 3)}.\n" for k in range(1, 6))
        code = "".join(f"# comment in {n}\nrun {n} {k}\n" for k in range(3))
        blocks = [
            sentences + "\n",
            f"To mend {n}, do this:\n\n{steps}",
            f"Then for {n} run:\n\n```sh\n{code}```\n",
        ]
        sections.append(f"## Section {n}\n\n" + "\n".join(blocks[n % 3 :] + blocks[: n % 3]))
    return "\n".join(sections)


def transcript(count):
    speakers = ["Ada", "Ben", "Project Manager"]
    return "".join(
        f"{speakers[n % 3]}: Well, so the {phrase(n, 6)} is what we have. And then {phrase(-n, 7)}.\n"
        for n in range(count)
    )


def table(count, odd_one=137):
    rows = (
        f"{n},{WORDS[n % 30]}-{n},{'refunded' if n == odd_one else 'paid'},{n % 90}.50\n"
        for n in range(count)
    )
    return "id,customer,status,amount\n" + "".join(rows)


def yaml(count, odd_one=37):
    return "items:\n" + "".join(
        f"- kind: Pod\n  metadata:\n    name: pod-{n}\n    uid: u{n}\n  spec:\n    image: app:{n}\n"
        f"    args:\n    - --port={n}\n  status:\n    phase: {'Pending' if n == odd_one else 'Running'}\n"
        for n in range(count)
    )


def html(count):
    parts = (f"<h2>Part {n}</h2>\n<p>In {n} the <b>{phrase(n, 12)}</b> held.</p>\n" for n in range(count))
    return "<!doctype html>\n<title>Guide</title>\n" + "".join(parts)


def log(count):
    return "".join(f"12:00:{n % 60:02} INFO step {n}\n    {phrase(n)}\n" for n in range(count))


BY_KIND = {
    "json": issues,
    "log": log,
    "diff": diff,
    "html": html,
    "prose": report,
    "code": python,
    "matches": grep,
    "paths": paths,
    "table": table,
    "tree": yaml,
    "snapshot": snapshot,
}
