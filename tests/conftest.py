"""Fixtures that every Python test shares."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent

# Workers divide the cores, as torch's threads spin while they wait for one. Servers ignore this variable.
if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
    os.environ.setdefault("MKL_NUM_THREADS", str(max(1, len(os.sched_getaffinity(0)) // int(workers))))


@pytest.fixture(scope="session")
def bin_dir() -> Path:
    """The folder of built programs."""
    folder = Path(os.environ.get("FUSELINE_BIN_DIR") or ROOT / "build" / "bin").resolve()
    if not folder.is_dir():
        pytest.fail(f"{folder} does not exist; run ./dev test, or set FUSELINE_BIN_DIR", pytrace=False)
    return folder


@pytest.fixture(scope="session")
def data_dir() -> Path:
    """The folder of public test data, which holds stsb/, photos/ and pngsuite/."""
    name = os.environ.get("FUSELINE_TEST_DATA")
    if not name:
        pytest.skip("FUSELINE_TEST_DATA is not set (see docs/development.md)")
    if not Path(name).is_dir():
        pytest.skip(f"FUSELINE_TEST_DATA names {name}, which is not a folder")
    return Path(name).resolve()
