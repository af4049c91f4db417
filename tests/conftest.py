import os
from pathlib import Path

import pytest

MISSING_SHARED_REASON = "no directory of third-party models beside the checkout"


@pytest.fixture(scope="session")
def shared():
    """Return the directory of third-party models and data that a developer may keep beside the checkout."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not (directory / "models").is_dir():
        pytest.skip(MISSING_SHARED_REASON)
    return directory


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_skip_in_ci((yield))


def fail_skip_in_ci(report):
    """With CI=true, turn a skipped test or module into a failure, unless it only lacks `shared`."""
    if (
        os.environ.get("CI", "").lower() in ("true", "1")
        and report.skipped
        and not hasattr(report, "wasxfail")
    ):
        reason = report.longrepr[2]
        if MISSING_SHARED_REASON not in reason:
            report.outcome, report.longrepr = "failed", f"A skip is a failure in CI. {reason}"
    return report
