"""A job's input: its records, and enough about it to know it again."""

import hashlib
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from .._errors import JobError
from .decoding import CHUNK
from .files import open_file, refuse_idle_flags
from .records import Reader, ReadOptions, Record

# With those that the server cannot read, so that they are recorded as skipped and not passed over.
_IMAGE_SUFFIXES = re.compile(r"\.(jpe?g|jpe|jfif|png|webp|gif|bmp|tiff?|hei[cf]|avif|jxl)", re.IGNORECASE)
_IMAGE_MAGIC = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP", re.DOTALL)
# What macOS, Windows and Synology leave beside a user's files.
_CLUTTER = ("__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "lost+found")
# The end of a compressed image changes with nearly any edit, and reading only that keeps a resume quick.
_TAIL_BYTES = 4096


class Source:
    """Reads the whole input once, so that a fault in it shows at the start and not in the night."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path = path
        if not path.is_file() and not path.is_dir():
            raise JobError(
                f"{path} is a pipe or a device, which a job could not read again; save it to a file"
            )
        self.modality = "image" if path.is_dir() else "text"
        self._stamp = self._current_stamp()
        try:
            if path.is_dir():
                refuse_idle_flags(path, "images", options)
                reader = Reader({"format": "images"}, lambda: _images(path, "", ()))
                self.count, digest = _survey_images(reader.records())
            else:
                reader = open_file(path, options)
                self.count, digest = sum(1 for _ in reader.records()), _hash_file(path)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise JobError(f"cannot read {path}: {error}") from None
        if not self.count:
            raise JobError(f"{path} holds no {self.modality}s")
        self.records = reader.records
        self.settings = reader.settings
        self.identity = {"records": self.count, "sha256": digest} | reader.settings

    def check_unchanged(self) -> None:
        if self._current_stamp() != self._stamp:
            raise self.changed()

    def changed(self) -> JobError:
        return JobError(
            f"{self._path} changed while the job was reading it; put it back, or use another folder"
        )

    def _current_stamp(self) -> tuple[int, int] | None:
        status = self._path.stat()
        return (status.st_size, status.st_mtime_ns) if self.modality == "text" else None


def _hash_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK):
            digest.update(chunk)
    return digest.hexdigest()


def _is_image(path: Path) -> bool:
    if _IMAGE_SUFFIXES.fullmatch(path.suffix):
        return path.is_file() or not path.exists()  # A broken link is recorded, but a pipe would hang.
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return bool(_IMAGE_MAGIC.match(file.read(12)))
    except OSError:
        return False


def _images(folder: Path, prefix: str, ancestors: tuple[Path, ...]) -> Iterator[Record]:
    """Depth first, by name. It follows links, but for those that lead back up."""
    real = folder.resolve()
    if real in ancestors:
        return
    for name in sorted(os.listdir(folder)):
        if name.startswith(".") or name in _CLUTTER:
            continue
        path, relative = folder / name, prefix + name
        try:
            if path.is_dir():
                yield from _images(path, f"{relative}/", (*ancestors, real))
            elif _is_image(path):
                yield Record(relative, relative, path)
        except PermissionError as error:
            yield Record(relative, relative, None, f"cannot read it: {error.strerror}")


def _survey_images(records: Iterator[Record]) -> tuple[int, str]:
    count, digest = 0, hashlib.sha256()
    for record in records:
        count += 1
        size, tail = -1, b""
        try:
            if isinstance(record.value, Path):
                with record.value.open("rb") as file:
                    size = file.seek(0, os.SEEK_END)
                    file.seek(max(0, size - _TAIL_BYTES))
                    tail = file.read()
        except OSError:
            pass  # It is skipped, with the reason, when its turn comes.
        digest.update(b"%b\0%d\0%b" % (os.fsencode(record.where), size, tail))
    return count, digest.hexdigest()
