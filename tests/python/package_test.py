"""pip installs the package from its folder and from git. It takes the dependencies from this environment."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
USE = """
import importlib.metadata, sys
import fuseline
from fuseline.v1 import inference_pb2  # A user's own stubs, from the working folder.
vector = fuseline.Client(sys.argv[1]).embed("a", model="bert")
print(fuseline.__file__, importlib.metadata.version("fuseline"), vector.shape)
"""


def run(*command, **settings):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **settings).stdout


@pytest.mark.parametrize("origin", ["folder", "git"])
def test_the_installed_package_works(origin, tmp_path, server, bin_dir):
    checkout, work = tmp_path / "checkout", tmp_path / "work"
    for name in ("python", "proto"):
        shutil.copytree(ROOT / name, checkout / name)
    requirement = checkout / "python"
    if origin == "git":
        if not shutil.which("git"):
            pytest.skip("git is not installed")
        git = ("git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for step in (("init", "-q"), ("add", "."), ("commit", "-q", "--no-gpg-sign", "-m", "Test")):
            run(*git, *step)
        requirement = f"git+{checkout.as_uri()}#subdirectory=python"
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir")
    run(sys.executable, "-m", "pip", "install", "-q", *offline, "--target", tmp_path / "site", requirement)
    shutil.rmtree(checkout)

    work.mkdir()
    protoc = (sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'proto'}", f"--python_out={work}")
    run(*protoc, "fuseline/v1/inference.proto")
    said = run(
        sys.executable, "-c", USE, server.address, cwd=work, env={"PYTHONPATH": str(tmp_path / "site")}
    )
    path, version, shape = said.strip().rsplit(maxsplit=2)
    assert Path(path).is_relative_to(tmp_path / "site") and Path(path).with_name("py.typed").exists()
    assert version in run(bin_dir / "fuseline", "--version").split() and shape == "(64,)"
