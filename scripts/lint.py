"""Runs the checks of ./dev lint, or the formatters of ./dev format."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import layers
import tidy

ROOT = Path(__file__).resolve().parent.parent
CXX_SUFFIXES = {".h", ".cc", ".cu", ".cuh"}


def walk(path: Path, build: Path | None) -> Iterator[Path]:
    """The files under `path`, less those of builds, environments and caches. A checkout needs no git."""
    if path.is_file():
        yield path
    for folder, folders, names in os.walk(path):
        here = Path(folder)
        if here != ROOT and (here == build or "CMakeCache.txt" in names or "conda-meta" in folders):
            folders.clear()
            continue
        folders[:] = [name for name in folders if name == ".ci" or not name.startswith(".")]
        yield from (here / name for name in names)


def is_shell(path: Path) -> bool:
    if path.suffix:
        return path.suffix == ".sh"
    with (ROOT / path).open("rb") as file:
        return file.readline(100).startswith(b"#!/usr/bin/env bash")


def run(command: Sequence[str], files: Sequence[Path]) -> bool:
    return not files or subprocess.run([*command, *files], cwd=ROOT, check=False).returncode == 0


def run_shellcheck(scripts: list[Path]) -> bool:
    # A sourced file shares its variables with ./dev, so it is checked as part of that.
    whole = {Path("dev") if path.parent.name == "scripts" and path.suffix else path for path in scripts}
    return run(["shellcheck", "--check-sourced"], sorted(whole))


def run_mypy(files: list[Path]) -> bool:
    # A folder at a time, since scripts import their neighbours by bare name.
    folders = sorted({path.parent for path in files})
    results = [run(["mypy", "--no-error-summary"], [p for p in files if p.parent == f]) for f in folders]
    return all(results)


def run_layers(files: list[Path]) -> bool:
    problems = [
        line for path in files for line in layers.check(path, (ROOT / path).read_text(errors="replace"))
    ]
    for problem in problems:
        print(problem)
    return not problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--build", type=Path, help="check, with this folder's compile_commands.json")
    mode.add_argument("--format", action="store_true", help="rewrite the files")
    parser.add_argument("paths", nargs="*", type=Path)
    args = parser.parse_args()

    paths = [path.resolve() for path in args.paths] or [ROOT]
    for path in paths:
        if not path.exists() or not path.is_relative_to(ROOT):
            parser.error(f"expected a file or folder in {ROOT}, but got {path}")
    files = sorted({file.relative_to(ROOT) for path in paths for file in walk(path, args.build)})
    cxx = [file for file in files if file.suffix in CXX_SUFFIXES]
    laid_out = cxx + [file for file in files if file.suffix == ".proto"]
    python = [file for file in files if file.suffix == ".py"]

    steps: dict[str, Callable[[], bool]]
    if args.format:
        steps = {
            "clang-format": lambda: run(["clang-format", "-i"], laid_out),
            "ruff's import order": lambda: run(["ruff", "check", "-q", "--select", "I", "--fix"], python),
            "ruff format": lambda: run(["ruff", "format", "-q"], python),
        }
    else:
        steps = {
            "clang-format": lambda: run(["clang-format", "--dry-run", "--Werror"], laid_out),
            "ruff format": lambda: run(["ruff", "format", "-q", "--diff"], python),
            "ruff": lambda: run(["ruff", "check", "-q"], python),
            "mypy": lambda: run_mypy([file for file in python if file.parts[0] != "tests"]),
            "shellcheck": lambda: run_shellcheck([file for file in files if is_shell(file)]),
            "layers": lambda: run_layers(cxx),
            "clang-tidy": lambda: tidy.run(ROOT, args.build, [ROOT / file for file in cxx]),
        }
    failed = [name for name, step in steps.items() if not step()]
    if failed:
        advice = "; ./dev format mends the layout" if not args.format and "format" in "".join(failed) else ""
        print(f"Failed: {', '.join(failed)}{advice}")
    elif not args.format:
        print(f"Passed: {', '.join(steps)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
