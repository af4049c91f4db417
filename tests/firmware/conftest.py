import os
import sysconfig

import pytest


@pytest.fixture(autouse=True, scope="module")
def activated_environment():
    """Put the `simmer` command on PATH."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
        yield
