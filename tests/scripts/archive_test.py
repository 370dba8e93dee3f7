"""What `cmake --install` and the archive of ./dev package hold, and that they serve away from the build."""

import hashlib
import re
import subprocess
import tarfile
from pathlib import Path

import pytest
from builds import settings_of
from serving import TEST_SETTINGS, Server

ROOT = Path(__file__).resolve().parents[2]
GLIBC = re.compile(r"(ld-linux-x86-64|lib(c|m|dl|rt|pthread|resolv))\.so\.\d")


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def loaded_libraries(server):
    lines = Path(f"/proc/{server.pid}/maps").read_text().splitlines()
    return {Path(line[line.index("/") :]) for line in lines if re.search(r"/.*\.so(\.|$)", line)}


@pytest.fixture(scope="module")
def build(bin_dir):
    return bin_dir.parent


@pytest.fixture(scope="module")
def environment(build):
    """The conda environment that built the program."""
    folder = Path(settings_of(build)["gRPC_DIR"]).parents[2]
    if not (folder / "conda-meta").is_dir():
        pytest.skip("the libraries are not from conda, so they are not installed with the program")
    return folder


@pytest.fixture(scope="module")
def unpacked(build, environment, tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    result = run(environment / "bin/cpack", "--config", build / "CPackConfig.cmake", "-B", folder)
    assert "bundle:" not in result.stderr
    (archive,) = folder.glob("fuseline-*-linux-x86_64-*.tar.gz")
    assert Path(f"{archive}.sha256").read_text().split() == [
        hashlib.sha256(archive.read_bytes()).hexdigest(),
        archive.name,
    ]
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    return (folder / archive.name.removesuffix(".tar.gz")).rename(folder / "Zoë's own folder")


def test_serves_through_a_link_with_its_own_libraries_and_no_variables(unpacked, bin_dir, tmp_path):
    import random_checkpoints

    random_checkpoints.write_bert(tmp_path / "bert", random_checkpoints.TINY)
    link = tmp_path / "fuseline"
    link.symlink_to(unpacked / "bin/fuseline")
    bare = ["env", "-i", *(f"{name}={value}" for name, value in TEST_SETTINGS.items())]
    call = {"inputs": ["a blue door"]}
    with Server(bin_dir / "fuseline", tmp_path / "bert") as built:
        expected = built.post("/embed", call).result
    with Server(link, tmp_path / "bert", prefix=bare) as server:
        assert server.post("/embed", call).result == expected
        libraries = loaded_libraries(server)
    assert {path.parent for path in libraries if not GLIBC.match(path.name)} == {unpacked / "lib/fuseline"}


def test_another_programs_library_path_is_passed_over(unpacked, tmp_path):
    for name in ("libstdc++.so.6", "libssl.so.3", "libz.so.1"):
        (tmp_path / name).write_text("not a library")
    version = run(unpacked / "bin/fuseline", "--version", env={"LD_LIBRARY_PATH": str(tmp_path)})
    assert version.stdout.startswith("fuseline ")


def test_no_file_names_the_build_environment(unpacked, environment):
    files = [path for path in unpacked.rglob("*") if path.is_file()]
    assert unpacked / "lib/fuseline/libcrypto.so.3" in files
    assert [path for path in files if bytes(environment) in path.read_bytes()] == []


def test_brings_certificates_and_licences(unpacked):
    assert (unpacked / "share/fuseline/cacert.pem").read_text().count("BEGIN CERTIFICATE") > 100
    folder = unpacked / "share/doc/fuseline/licenses"
    packages = re.findall(r"^(\S+): \S", (folder / "README").read_text(), re.MULTILINE)
    assert [name for name in packages if not any((folder / name).glob("*"))] == []
    names = {package.rsplit("-", 2)[0] for package in packages}
    assert {
        "libgrpc",
        "onednn",
        "openssl",
        "libexif",
        "icu",
        "libstdcxx",
        "libboost-headers",
        "cli11",
    } <= names


def test_cmake_installs_the_same_files_under_destdir(build, environment, unpacked, tmp_path):
    install = [environment / "bin/cmake", "--install", build, "--prefix", "/opt/my fuseline"]
    run("env", f"DESTDIR={tmp_path}", *install)
    prefix = tmp_path / "opt/my fuseline"
    installed, archived = ({path.relative_to(top) for path in top.rglob("*")} for top in (prefix, unpacked))
    assert installed == archived
    assert run(prefix / "bin/fuseline", "--version", env={}).stdout.startswith("fuseline ")


def test_the_images_are_built_from_every_folder_that_cmake_reads(build):
    allowed = set(re.findall(r"^!(\S+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    read = re.findall(
        rf"{re.escape(str(ROOT))}/([\w-]+)/\S*(?:CMakeLists\.txt|\.cc)", (build / "build.ninja").read_text()
    )
    assert {"cli", "kernels"} <= set(read) - {build.name} <= allowed
