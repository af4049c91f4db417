"""In CI a skip fails the run, unless the test only lacks the directory of third-party models."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SKIPPING_MODULES = {
    "call": "def test_call():\n    pytest.skip('no compiler')",
    "marker": "@pytest.mark.skip\ndef test_marker():\n    pass",
    "module": "pytest.importorskip('absent_module')",
    "shared": "def test_shared(shared):\n    pass",
}


@pytest.mark.parametrize(
    ("ci_value", "status", "summary"), [("true", 1, "1 failed, 1 skipped, 2 errors"), ("", 0, "4 skipped")]
)
def test_skips_fail_only_in_ci(tmp_path, ci_value, status, summary):
    test_directory = tmp_path / "checkout/tests"
    test_directory.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("conftest.py"), test_directory)
    for name, source in SKIPPING_MODULES.items():
        (test_directory / f"test_{name}.py").write_text(f"import pytest\n{source}\n")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors"],
        cwd=test_directory,
        env=os.environ | {"CI": ci_value, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == status and summary in result.stdout, result.stdout
