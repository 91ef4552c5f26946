"""The alert rules, under Prometheus's own validator."""

import re
import shutil
import subprocess

import pytest

from support import ROOT

OPS = ROOT / "ops"


def tool(name):
    return (
        shutil.which(name)
        or shutil.which(name, path=ROOT / ".tools/prometheus/usr/bin")
        or pytest.skip(f"no {name}")
    )


def test_the_alert_rules_use_metrics_that_exist_and_satisfy_promtool(yard):
    yard.ok("list")
    metrics = yard.ok("metrics")
    assert set(re.findall(r"pipeyard_\w+", (OPS / "alerts.yml").read_text())) <= set(
        re.findall(r"^\w+", metrics, re.M)
    )
    subprocess.run([tool("promtool"), "check", "rules", OPS / "alerts.yml"], check=True)
    subprocess.run([tool("promtool"), "check", "metrics"], input=metrics.encode(), check=True)
