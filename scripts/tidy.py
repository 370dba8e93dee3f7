"""Runs clang-tidy on host C++, and remembers what passed.

A file is checked again when it, a project header that it reaches, its flags, the checks or a pinned
environment changes.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from layers import INCLUDE, MAY_USE

SETTINGS = (".clang-tidy", "environment.yml", "environment-lint.yml", "scripts/tidy.py")


@dataclass(frozen=True)
class Command:
    compiler: str
    flags: tuple[str, ...]


def parse_command(line: str) -> Command:
    """Keeps what affects parsing. Clang cannot read GCC's precompiled headers."""
    compiler, *rest = shlex.split(line)
    words = iter(rest)
    flags = []
    for word in words:
        if word in ("-o", "-c", "-include"):
            value = next(words)
            if word == "-include" and "cmake_pch" not in value:
                flags += [word, value]
        elif not word.startswith("-f") or word.startswith(("-fopenmp", "-fno-exceptions", "-fno-rtti")):
            flags.append(word)
    return Command(compiler, tuple(flags))


def read_commands(build: Path) -> dict[Path, Command]:
    commands = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        sources = [file]
        if file.parent.name == "Unity":
            sources = [file.parent / name for name in INCLUDE.findall(file.read_text())]
        for source in sources:
            if source.suffix == ".cc":
                commands[source.resolve()] = parse_command(entry["command"])
    return commands


@functools.cache
def system_flags(compiler: str) -> list[str]:
    """Shows Clang the standard library and the headers that GCC finds by itself."""
    said = subprocess.run(
        [compiler, "-xc++", "-E", "-v", os.devnull], capture_output=True, text=True, check=True
    )
    flags = ["-nostdlibinc"]
    folders = [os.path.normpath(folder) for folder in re.findall(r"^ (/\S+)$", said.stderr, re.MULTILINE)]
    # Clang's built-in headers go after the C++ library. GCC's go last, to supply only omp.h and its like.
    for folder in sorted(folders, key=lambda folder: "/lib/gcc/" in folder):
        flags += ["-isystem" if "/c++" in folder else "-idirafter", folder]
    return flags


def reached_files(source: Path, folders: list[Path]) -> list[Path]:
    """The source and every header that it may include from `folders`, whatever the conditions around it."""
    reached = [source]
    for file in reached:
        for name in INCLUDE.findall(file.read_text(errors="replace")):
            for folder in (file.parent, *folders):
                if (folder / name).is_file() and (header := (folder / name).resolve()) not in reached:
                    reached.append(header)
    return reached


def fingerprint(root: Path, build: Path, source: Path, command: Command) -> str:
    named = (Path(flag.removeprefix("-I")) for flag in command.flags if flag.startswith(("-I", "/")))
    folders = [root, *(folder for folder in named if folder.is_relative_to(build))]
    digest = hashlib.sha256(repr((source, command)).encode())
    for file in [root / name for name in SETTINGS] + reached_files(source, folders):
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def check(root: Path, build: Path, source: Path, command: Command) -> bool:
    passed = build / "tidy-cache" / fingerprint(root, build, source, command)
    if passed.exists():
        return True
    headers = f"--header-filter=^{re.escape(str(root))}/({'|'.join(MAY_USE)})"
    flags = [*command.flags, *system_flags(command.compiler), "-w"]
    result = subprocess.run(
        ["clang-tidy", "--quiet", f"--config-file={root / '.clang-tidy'}", headers, source, "--", *flags],
        cwd=build,
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
        return False
    passed.parent.mkdir(exist_ok=True)
    passed.touch()
    return True


def run(root: Path, build: Path, files: list[Path]) -> bool:
    """Checks the .cc files among `files`, and each header through a source that includes it."""
    commands = read_commands(build)
    # A source that this configuration leaves out, such as a stand-in, borrows a neighbour's flags.
    by_folder = {source.parent: command for source, command in commands.items()}
    sources = [file for file in files if file.suffix == ".cc"]
    if left_out := [source for source in sources if source.parent not in by_folder]:
        folders = sorted({str(source.parent.relative_to(root)) for source in left_out})
        print(f"clang-tidy skips {', '.join(folders)}, which this configuration does not build")
    sources = [source for source in sources if source.parent in by_folder]

    unseen = {file for file in files if file.suffix == ".h"}
    unseen -= {file for source in sources for file in reached_files(source, [root])}
    for source in commands:
        if unseen and (reached := unseen.intersection(reached_files(source, [root]))):
            sources.append(source)
            unseen -= reached

    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))
    with ThreadPoolExecutor(jobs) as pool:
        results = pool.map(lambda s: check(root, build, s, commands.get(s, by_folder[s.parent])), sources)
        return all(list(results))
