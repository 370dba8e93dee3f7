"""A job's folder, in the format that docs/python.md describes. Every later version must read this one.

A shard is written under a hidden name and then renamed, so it is there whole or not at all. The shards are
the only record of progress, which therefore cannot disagree with them.
"""

import contextlib
import io
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from .._errors import JobError
from .._results import Array, SparseVector

FORMAT = "fuseline-embeddings"
VERSION = 1


@dataclass(frozen=True)
class Shard:
    ids: list[str | int]
    vectors: Array | list[SparseVector]  # One for each id.
    skipped: list[dict[str, Any]]  # Each has "id", "where" and "error".


def read_shards(folder: str | os.PathLike[str], *, partial: bool = False) -> Iterator[Shard]:
    """The shards of `python -m fuseline embed`, in order. Unless `partial`, the job must have finished."""
    folder = Path(folder)
    job = _read_job(folder)
    if job is None:
        raise JobError(f"{folder} has no job.json, so it is not the output of `python -m fuseline embed`")
    done, total = _tally(folder).records, job["input"]["records"]
    if done < total and not partial:
        raise JobError(f"{folder} has {done} of {total} records; finish the job, or pass partial=True")
    return (_read_shard(path, summary) for path, summary in _shards(folder))


def _read_shard(path: Path, summary: dict[str, Any]) -> Shard:
    def lines(name: str) -> list[Any]:
        return [json.loads(line) for line in (path / name).read_bytes().splitlines()]

    if "vectors.npy" in summary["files"]:
        return Shard(lines("ids.jsonl"), np.load(path / "vectors.npy"), lines("skipped.jsonl"))
    starts, indices, values = (np.load(path / f"{name}.npy") for name in ("indptr", "indices", "values"))
    rows = [
        SparseVector(indices[a:b], values[a:b], summary["dimensions"]) for a, b in zip(starts, starts[1:])
    ]
    return Shard(lines("ids.jsonl"), rows, lines("skipped.jsonl"))


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise JobError(f"cannot read {path}: {error}") from None


def _read_job(folder: Path) -> dict[str, Any] | None:
    if not (folder / "job.json").exists():
        return None
    job = _read_json(folder / "job.json")
    if not isinstance(job, dict) or job.get("format") != FORMAT:
        raise JobError(f"{folder / 'job.json'} was not written by `python -m fuseline embed`")
    if job.get("version") != VERSION:
        raise JobError(
            f"{folder} has format version {job.get('version')}, but this package reads {VERSION}; upgrade it"
        )
    return job


def _shard_name(number: int) -> str:
    return f"shard-{number:06}"


def _shards(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each with its shard.json. Checks that none is missing or cut short."""
    count = sum(bool(re.fullmatch(r"shard-\d{6,}", name)) for name in os.listdir(folder))
    position = 0
    for number in range(count):
        path = folder / _shard_name(number)
        advice = "restore it, or delete the shards from there on and run the job again"
        if not (path / "shard.json").is_file():
            raise JobError(f"{path} is missing; {advice}")
        summary = _read_json(path / "shard.json")
        sizes = {name: (path / name).is_file() and (path / name).stat().st_size for name in summary["files"]}
        if summary["first"] != position or json.dumps(sizes) != json.dumps(summary["files"]):
            raise JobError(f"{path} is not as it was written; {advice}")
        position += summary["records"]
        yield path, summary


@dataclass
class Tally:
    shards: int = 0
    records: int = 0
    skipped: int = 0
    truncated: int = 0

    def add(self, summary: dict[str, Any]) -> None:
        self.shards += 1
        self.records += summary["records"]
        self.skipped += summary["skipped"]
        self.truncated += summary["truncated"]


def _tally(folder: Path) -> Tally:
    tally = Tally()
    for _, summary in _shards(folder):
        tally.add(summary)
    return tally


def _write(path: Path, contents: bytes) -> None:
    with path.open("wb") as file:
        file.write(contents)
        file.flush()
        os.fsync(file.fileno())


def _sync_folder(path: Path) -> None:
    """So that its names outlast a power cut. Windows and some network file systems cannot."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _json_lines(values: Iterable[Any]) -> bytes:
    return "".join(f"{json.dumps(value)}\n" for value in values).encode()


def _npy(array: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


class Store:
    """Holds the folder's lock, which the system frees when the process ends in any way."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if folder.exists() and not folder.is_dir():
            raise JobError(f"{folder} is a file, but the output is a folder")
        folder.mkdir(parents=True, exist_ok=True)
        names = [name for name in os.listdir(folder) if not name.startswith(".") and name != "lost+found"]
        if names and "job.json" not in names:
            raise JobError(f"{folder} holds other files, such as {min(names)!r}; name a new or empty folder")
        self._lock = filelock.FileLock(folder / ".lock")

    def __enter__(self) -> "Store":
        try:
            self._lock.acquire(timeout=0)
        except filelock.Timeout:
            raise JobError(
                f"another job is writing to {self.folder}; let it end, or name another folder"
            ) from None
        try:
            self.job = _read_job(self.folder)
            self.tally = _tally(self.folder)
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def begin(self, description: dict[str, Any]) -> None:
        self.job = {"format": FORMAT, "version": VERSION} | description
        _write(self.folder / ".job.json", json.dumps(self.job, indent=2).encode() + b"\n")
        os.replace(self.folder / ".job.json", self.folder / "job.json")
        _sync_folder(self.folder)

    def append(self, shard: Shard, dimensions: int, truncated: int) -> None:
        files = {"ids.jsonl": _json_lines(shard.ids), "skipped.jsonl": _json_lines(shard.skipped)}
        if isinstance(rows := shard.vectors, list):
            files["indptr.npy"] = _npy(np.cumsum([0, *(len(row.indices) for row in rows)], dtype="<i8"))
            files["indices.npy"] = _npy(np.concatenate([np.empty(0, "<i4"), *(row.indices for row in rows)]))
            files["values.npy"] = _npy(np.concatenate([np.empty(0, "<f4"), *(row.values for row in rows)]))
        else:
            files["vectors.npy"] = _npy(rows)
        summary = {
            "first": self.tally.records,
            "records": len(shard.ids) + len(shard.skipped),
            "skipped": len(shard.skipped),
            "truncated": truncated,
            "dimensions": dimensions,
            "files": {name: len(contents) for name, contents in files.items()},
        }
        partial = self.folder / ".partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        for name, contents in (files | {"shard.json": _json_lines([summary])}).items():
            _write(partial / name, contents)
        _sync_folder(partial)
        partial.rename(self.folder / _shard_name(self.tally.shards))
        _sync_folder(self.folder)
        self.tally.add(summary)
