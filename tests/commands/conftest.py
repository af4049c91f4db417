import shutil

import pytest

from support.commands import run_json
from support.stripes import write_task


@pytest.fixture(scope="session")
def reduced_project(tmp_path_factory):
    """Return a directory with the stripes task, teacher.simmer and the output directory `out`."""
    directory = tmp_path_factory.mktemp("a directory's name")
    write_task(directory)
    run_json(directory, "train net.py:Net --data stripes.npz --out teacher.simmer --epochs 8")
    options = "--cut 2 --rank 8 --reduction pod --head fnn --epochs 1 --name oven --clock 80MHz"
    run_json(directory, f"reduce teacher.simmer --data stripes.npz {options} --out out")
    return directory


@pytest.fixture
def project_copy(reduced_project, tmp_path):
    shutil.copytree(reduced_project, tmp_path, dirs_exist_ok=True)
    return tmp_path
