"""The experiment that sets certificates beside measured risks, at its smallest."""

import json
import subprocess
import sys

from benchmarks.docs_tables import ROOT


def test_the_quick_preset_gives_every_certificate_above_its_risk(tmp_path):
    command = "-m", "experiments.certificates", "--preset", "quick", "--out", tmp_path / "out.json"
    subprocess.run([sys.executable, *command], cwd=ROOT, check=True)
    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    gaps = [row["value"] for row in rows if row["metric"] == "gap@20"]
    assert len(gaps) == 10
    assert min(gaps) > 0
