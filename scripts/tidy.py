"""Runs clang-tidy on host C++, and remembers what passed.

A file is checked again when it, a project header that it reaches, its flags, the checks or a pinned
environment changes.

Nine tenths of the time for one file go to parsing headers, so files that are compiled alike are checked
together. They are pasted into one file, not included from it, as some checks look only at the main file.
"""

import bisect
import functools
import hashlib
import itertools
import json
import os
import re
import shlex
import subprocess
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from layers import INCLUDE, MAY_USE

SETTINGS = (".clang-tidy", "environment.yml", "environment-lint.yml", "scripts/tidy.py")
# Any change to a macro makes readability-duplicate-include forget the includes before it.
SEAM = "\n#define FUSELINE_NEXT_FILE\n#undef FUSELINE_NEXT_FILE\n"
BORROWED_NAME = re.compile(r"^\s*(?:using [\w:]*::(\w+);|namespace (\w+) =)", re.MULTILINE)


@dataclass(frozen=True)
class Command:
    compiler: str
    flags: tuple[str, ...]
    unity: Path | None  # The file of a unity build that includes the source.


def parse_command(line: str, unity: Path | None) -> Command:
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
    return Command(compiler, tuple(flags), unity)


def read_commands(build: Path) -> dict[Path, Command]:
    commands = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        unity = file if file.parent.name == "Unity" else None
        sources = [file.parent / name for name in INCLUDE.findall(file.read_text())] if unity else [file]
        for source in sources:
            if source.suffix == ".cc":
                commands[source.resolve()] = parse_command(entry["command"], unity)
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
    digest = hashlib.sha256(repr((source, command.compiler, command.flags)).encode())
    for file in [root / name for name in SETTINGS] + reached_files(source, folders):
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def clang_tidy(root: Path, build: Path, file: Path, command: Command) -> str | None:
    """What it finds wrong, if anything."""
    headers = f"--header-filter=^{re.escape(str(root))}/({'|'.join(MAY_USE)})"
    flags = [*command.flags, *system_flags(command.compiler), "-w", "-ferror-limit=0"]
    result = subprocess.run(
        ["clang-tidy", "--quiet", f"--config-file={root / '.clang-tidy'}", headers, file, "--", *flags],
        cwd=build,
        capture_output=True,
        text=True,
        check=False,
    )
    return None if result.returncode == 0 else result.stdout or result.stderr


def suspects(root: Path, build: Path, sources: list[Path], command: Command) -> list[Path]:
    """Checks the sources as one file, and returns those that it has a complaint about."""
    texts = [source.read_bytes() + SEAM.encode() for source in sources]
    last_lines = list(itertools.accumulate(text.count(b"\n") for text in texts))
    with tempfile.TemporaryDirectory() as folder:
        joined = Path(folder, "joined.cc")
        joined.write_bytes(b"".join(texts))
        said = clang_tidy(root, build, joined, command)
    if said is None:
        return []
    lines = re.findall(rf"^{re.escape(str(joined))}:(\d+):\d+: error:", said, re.MULTILINE)
    return sorted({sources[bisect.bisect_left(last_lines, int(line))] for line in lines}) or sources


def check(root: Path, build: Path, sources: list[Path], command: Command) -> list[Path]:
    """Returns the sources that pass. Only a file by itself can fail: two may just use the same name."""
    if len(sources) > 1:
        alone = suspects(root, build, sources, command)
        if not alone:
            return sources
        groups = [[source] for source in alone] + [[source for source in sources if source not in alone]]
        return [source for group in groups for source in check(root, build, group, command)]
    if sources and (said := clang_tidy(root, build, sources[0], command)) is not None:
        print(said, end="", flush=True)
        return []
    return sources


def must_be_alone(source: Path) -> bool:
    """Whether its macros would reach other files, or those could hide that it borrows a name in vain."""
    code = re.sub(r"//.*", "", source.read_text(errors="replace"))
    names = [using or alias for using, alias in BORROWED_NAME.findall(code)]
    return "#define" in code or not all(re.search(rf"(?<![\w:]){name}\b(?! =)", code) for name in names)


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

    groups: dict[tuple[Command, Path], list[Path]] = defaultdict(list)
    marks = {}
    for source in sources:
        command = commands.get(source, by_folder[source.parent])
        marks[source] = build / "tidy-cache" / fingerprint(root, build, source, command)
        if not marks[source].exists():
            alone = source not in commands or must_be_alone(source)
            groups[command, source if alone else command.unity or source.parent].append(source)

    def check_and_remember(command: Command, group: list[Path]) -> bool:
        passed = check(root, build, group, command)
        for source in passed:
            marks[source].parent.mkdir(exist_ok=True)
            marks[source].touch()
        return len(passed) == len(group)

    largest_first = sorted(groups.items(), key=lambda item: -len(item[1]))
    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))
    with ThreadPoolExecutor(jobs) as pool:
        results = [pool.submit(check_and_remember, command, group) for (command, _), group in largest_first]
    return all(result.result() for result in results)
