"""The tools and the model that the tests of deploy/ share."""

import functools
import os
import shutil

import pytest
from local_cluster import Chart, Node


@pytest.fixture(scope="session")
def tool():
    """`tool(name)`: the path of a program. Without it the test skips, or in CI fails."""

    def find(name):
        if path := shutil.which(name, path=os.environ.get("FUSELINE_TEST_TOOLS")) or shutil.which(name):
            return path
        give_up = pytest.fail if os.environ.get("FUSELINE_TEST_DEPLOY") else pytest.skip
        return give_up(f"{name} is not on PATH; see docs/development.md")

    return find


@pytest.fixture(scope="session")
def chart(tool, tmp_path_factory):
    return Chart(tool("helm"), tmp_path_factory.mktemp("helm"))


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The folder of an embedder of 128 dimensions."""
    import random_checkpoints

    folder = tmp_path_factory.mktemp("models") / "tiny"
    random_checkpoints.write_bert(folder, random_checkpoints.TINY)
    return folder


@pytest.fixture(scope="session")
def release(chart, model):
    """`release(**values)`: the chart's objects that serve `model` on one thread, with no grace period."""
    settings = {"threads": 1}
    return functools.partial(chart.render, models=[str(model)], settings=settings, drain={"delay": 0})


@pytest.fixture
def node(bin_dir, tmp_path):
    with Node(bin_dir / "fuseline", tmp_path) as running:
        yield running
