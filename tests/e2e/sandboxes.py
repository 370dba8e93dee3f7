"""Command prefixes that give a program what a container would, or else skip the test."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest


def usable(prefix):
    tried = subprocess.run([*prefix, "true"], capture_output=True, text=True, check=False)
    if tried.returncode != 0:
        pytest.skip(f"{prefix[0]} does not work here: {tried.stderr.strip()}")
    return prefix


def with_cgroup(folder, files):
    """It is in a cgroup of version 2 that has these files. The kernel enforces none of it."""
    (folder / "group").mkdir()
    for name, content in files.items():
        (folder / "group" / name).write_text(content)
    (folder / "cgroup").write_text("0::/\n")
    (folder / "mountinfo").write_text(f"35 24 0:30 / {folder / 'group'} ro - cgroup2 cgroup rw\n")
    mounts = [
        f"mount --bind {shlex.quote(str(folder / name))} /proc/$$/{name}" for name in ("cgroup", "mountinfo")
    ]
    return usable(["unshare", "-Urm", "sh", "-c", " && ".join([*mounts, 'exec "$@"']), "sh"])


def without_root():
    """File modes bind it, even if the tests run as root."""
    return usable(["unshare", "-U"]) if os.geteuid() == 0 else []


def set_writable(folder, writable):
    for path in [folder, *Path(folder).rglob("*")]:
        if not path.is_symlink():
            mode = path.stat().st_mode
            path.chmod(mode | 0o200 if writable else mode & ~0o222)
