"""Everyday one-liners give what bash with GNU tools gives, or the manual lists the difference."""

import json
import shutil
import subprocess
from functools import cache

import pytest

from support import ROOT

LOG = """\
2024-03-01 10:00:01 INFO api started on port 8080
2024-03-01 10:00:07 WARN db slow query took 1200 ms
2024-03-01 10:01:13 ERROR api crash in /users/42: timeout
2024-03-01 10:01:14 INFO api restarted
2024-03-02 09:15:00 ERROR db Crash: disk full (café)

2024-03-02 09:16:30 INFO db recovered in 90 s
"""
CSV = "name,team,score\nbo,red,7\nal,blue,12\ncy,red,30\nal,blue,12\n"
ISSUES = json.dumps(
    [
        {"id": 3, "title": "Crash on start", "labels": ["bug", "p1"], "open": True, "user": {"name": "Zoë"}},
        {"id": 1, "title": 'Add "dark" mode', "labels": [], "open": False, "user": {"name": "al"}},
        {"id": 2, "title": "Slow search", "labels": ["bug"], "open": True, "user": None},
    ]
)

SAME = [
    (LOG, "grep ERROR"),
    (LOG, "grep -ic crash"),
    (LOG, "grep -vn INFO"),
    (LOG, "grep -oE '[0-9]+ (ms|s)$'"),
    (LOG, "grep -A1 -B1 restarted"),
    (LOG, r"grep -w 'db\|port' | wc -l"),
    (LOG, r"grep -oP '(?<=/users/)\d+'"),
    (LOG, "grep -F -e '(café)' -e /users"),
    (LOG, "if grep -q FATAL; then echo bad; else echo fine; fi"),
    (LOG, "{ grep FATAL || true; } | wc -l"),
    (LOG, "head -n 2"),
    (LOG, "head -c 15"),
    (LOG, "head -n -5"),
    (LOG, "tail -n 1"),
    (LOG, "tail -n +6"),
    (LOG, "wc"),
    (LOG, "wc -c"),
    (LOG, "wc -m"),
    (LOG, "cat -n"),
    (LOG, "tac | head -1 | rev"),
    (LOG, "sed -n '2,3p'"),
    (LOG, "sed '/^$/d; s/api/API/g'"),
    (LOG, r"sed -E 's/^([0-9]+)-([0-9]+)-([0-9]+)/\3.\2.\1/'"),
    (LOG, "sed -n '/WARN/,/ERROR/p'"),
    (LOG, r"sed 's/\(INFO\|WARN\)/\L&/; $a the end'"),
    (LOG, "cut -d' ' -f3 | sort | uniq -c | sort -rn"),
    (LOG, "cut -c1-10 | uniq"),
    (LOG, "tr a-z A-Z"),
    (LOG, r"tr -cs '[:alpha:]' '\n' | sort -u | head -5"),
    (LOG, r"tr -d '\n' | tr -s 0"),
    (LOG, "awk '$3 == \"ERROR\" {print NR, $4}'"),
    (LOG, "awk 'NF {n[$4]++} END {for (k in n) print k, n[k]}' | sort"),
    (LOG, "base64"),
    (LOG, "base64 -w0 | base64 -d"),
    (LOG, "basenc --base64url | head -2"),
    (LOG, "sha256sum"),
    (LOG, "md5sum | cut -d' ' -f1"),
    (LOG, "gzip | gunzip"),
    (LOG, "cat >a; gzip -9k a; ls; rm a; gunzip a.gz; ls; gzip a; zcat a.gz a.gz | wc; gzip -dc a.gz | wc"),
    ("", "head -c 1000000 /dev/zero | gzip -c9 | gunzip | wc -c"),
    (LOG, "gzip -c | base64 | base64 -d | gzip -d | sha1sum"),
    (LOG, 'while read -r day time rest; do echo "${time:-none} ${#rest}"; done'),
    (CSV, "cut -d, -f1,3"),
    (CSV, "tail -n +2 | sort -t, -k3,3nr"),
    (CSV, "sort | uniq -d"),
    (CSV, "awk -F, 'NR > 1 {s += $3} END {printf \"%.2f\\n\", s / (NR - 1)}'"),
    (CSV, "cut -d, -f1 | paste -sd' '"),
    (CSV, "cut -d, -f1 | xargs"),
    (CSV, "cat >a; printf 'red\\nblue\\n' | xargs -I{} sh -c 'grep {} a | wc -l'"),
    (CSV, "cut -d, -f2 | xargs -n2 echo pair"),
    (CSV, "cut -d, -f1 | xargs -I{} echo '<{}>'"),
    (CSV, 'while IFS=, read -r name _ score; do printf \'%-6s%5s\\n\' "$name" "$score"; done'),
    (CSV, "cat > a.csv; sort -u a.csv > b.csv; wc -l a.csv b.csv; ls"),
    (CSV, "tee a >/dev/null; sed -i s/red/green/ a; grep -c green a"),
    (ISSUES, "jq ."),
    (ISSUES, "jq -r '.[].title' | grep -i crash"),
    (ISSUES, "jq -c 'map(select(.open)) | sort_by(.id) | map({id, title})'"),
    (ISSUES, "jq -r '.[] | [.id, .title] | @csv'"),
    (ISSUES, 'jq -r \'.[] | "\\(.id)\\t\\(.user.name // "nobody")"\''),
    (ISSUES, "jq -c '[.[].labels[]] | group_by(.) | map({(.[0]): length}) | add'"),
    (ISSUES, "jq --arg t bug '[.[] | select(.labels | index($t))] | length'"),
    (ISSUES, "jq -cS '.[0] | del(.user) | with_entries(.key |= ascii_upcase)'"),
    (ISSUES, "jq '.[].id' | jq -s 'add / length'"),
    (ISSUES, "for id in $(jq '.[].id'); do echo \"#$((id * 10))\"; done"),
    (CSV, 'jq -Rsc \'split("\\n") | map(select(test("red")))\''),
    ("", r"printf '%s=%03d %x %.1f\n' a 7 255 2.25"),
    ("", r"echo -n a; echo -e 'b\tc'; echo 'd  e' f"),
    ("", 'p=/a/b/c.tar.gz; echo "${p##*/} ${p%%.*} ${p/b/x} ${p^^} ${p:2:3}"; basename $p .gz; dirname $p'),
    ("", 'a=(x "y z"); a+=(w); echo ${#a[@]} "${a[1]}"; for i in {1..3}; do echo $i; done'),
    ("", "date -u -d @1700000000 '+%F %T %a'; date -u -d '2024-02-28 + 2 days' +%F"),
    ("", "seq 100000 | head -2; yes | head -1; echo after"),
    ("", "seq 5 | sort -r | tr '\\n' ' '"),
    ("", "echo 'seq 3 | grep 2' >s; chmod +x s; ./s; sh s; . ./s"),
    ("", "x=2; eval \"echo \\$x\"; sh -c 'echo $0 $1' a b"),
    ("", 'f() { local n=$1; echo $((n * n)); }; echo "$(f 3) $(f "$(f 2)")"'),
    ("", "cat <<END\nsum: $((1 + 2))\nEND\ncat <<< 'here' | wc -c"),
    ("", "diff <(seq 3) <(seq 2 4) || true; comm -12 <(seq 3) <(seq 2 4)"),
    ("", "case abc in a*) echo yes ;; *) echo no ;; esac; [[ v12 =~ ([0-9]+) ]] && echo ${BASH_REMATCH[1]}"),
    ("", r"printf 'v1.10\nv1.9\n' | sort -V; printf '2K\n1M\n3\n' | sort -h"),
    ("", "mkdir -p d/e; touch d/e/f d/g; find d -type f | sort"),
    (
        "",
        """v='a  b;$(echo x) `echo y` * "q" \\'; cat <<< "$v" | grep -F -- "$v" | sed "s/ /_/g"; expr "" = ''""",
    ),
    ("", "sort() { echo mine; }; sort; n=$(seq 3 | wc -l); X=1 env | grep ^X=; echo $n"),
    ("", "set +e; true | false; echo $?; grep -q a /dev/null; echo $?"),
]

# Each of these stands in the manual's table, with what it gives here.
DIFFERENT = [
    (r"printf 'a\377\n' | sed s/a/b/ | wc -c", "5\n"),
    (r"printf '\377' | tee copy | wc -c", "3\n"),
    ("set +e; false | true; echo $? ${PIPESTATUS[@]}", "1 0\n"),
    ("echo {1..300}{1..400} | wc -w", "50000\n"),
    ("x=$(printf %4000s); y=${x// /$x}; echo ${#y}", "4000\n"),
    ("seq 2 | { sort; sort; } | wc -l", "4\n"),
    ("head -c 100000 /dev/urandom | wc -c", "8192\n"),
    ("cat /dev/zero | head -c 2000000 | wc -c", "1048576\n"),
]


@cache
def has_gnu_tools():
    versions = subprocess.run("sed --version; sort --version", shell=True, capture_output=True).stdout
    return versions.count(b"(GNU ") == 2 and all(map(shutil.which, ("bash", "jq", "awk", "basenc", "rev")))


def real_bash(script, stdin, folder):
    if not has_gnu_tools():
        pytest.skip("This needs bash, GNU coreutils and sed, awk and jq.")
    env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LC_ALL": "C.UTF-8"}
    return subprocess.run(
        ["bash", "-c", script], input=stdin.encode(), cwd=folder, env=env, capture_output=True
    )


@pytest.mark.parametrize(("stdin", "script"), SAME, ids=[script for _, script in SAME])
def test_same_as_bash(run, tmp_path, stdin, script):
    real = real_bash(script, stdin, tmp_path)
    assert real.returncode == 0 and real.stdout, real
    assert run(script, stdin) == real.stdout.decode()
    # A script that names one of Pipeyard's commands has its other commands watched.
    assert run(f": fifo; {script}", stdin) == real.stdout.decode()


@pytest.mark.parametrize(("script", "here"), DIFFERENT)
def test_the_manual_lists_a_difference(run, tmp_path, script, here):
    assert run(script) == here != real_bash(script, "", tmp_path).stdout.decode()
    assert script.replace("|", r"\|") in (ROOT / "doc/reference/scripts.md").read_text()
