import numpy as np

from support.commands import run_json


def test_demo_runs_on_a_copy_of_its_data(tmp_path):
    labels = np.arange(400) % 10
    patterns = np.random.default_rng(0).integers(0, 2, (10, 4, 4), np.uint8).repeat(7, 1).repeat(7, 2)
    noise = np.random.default_rng(1).integers(0, 56, (400, 28, 28), np.uint8)  # copies would share one split
    np.savez(tmp_path / "fashion.npz", x=200 * patterns[labels] + noise, y=labels)
    report = run_json(tmp_path, "demo --data fashion.npz --target host")
    assert (report["labels"][1], report["parity"]["mismatches"]) == ("Trouser", 0)
    assert report["accuracy"]["int8"] > 0.5
    assert (tmp_path / "simmer-demo/report.html").is_file()
