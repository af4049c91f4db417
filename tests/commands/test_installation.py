import os
import subprocess
import sys

import pytest

from support.sample_models import ROOT


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_reduce(reduced_project, tmp_path, source):
    pip = [sys.executable, "-m", "pip"]
    offline = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", *offline, "--wheel-dir", tmp_path, ROOT], check=True)
        (origin,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        origin = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    subprocess.run([*pip, "install", *offline, "--target", tmp_path / "site", origin], check=True)
    script = f"""
import simmer, simmer.resources
assert simmer.resources.RUNTIME_DIRECTORY.is_relative_to({str(tmp_path)!r})
report = simmer.reduce("teacher.simmer", "stripes.npz", {str(tmp_path / "out")!r}, cut=2, rank=8, epochs=0)
assert report["parity"]["checked"] == ["host", "cortex-m4"]
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-c", script], cwd=reduced_project, env=environment, check=True)
