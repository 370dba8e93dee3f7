"""Opens a text file however it was compressed and encoded."""

import bz2
import codecs
import gzip
import io
import lzma
import re
from pathlib import Path
from typing import IO, Any

from .._errors import JobError

# Takes the place of bytes that the encoding does not have, so that they spoil only their own record. It is a
# lone surrogate, which no decoder gives.
UNDECODABLE = "\udcff"
_MARK_UNDECODABLE = "fuseline.mark"
codecs.register_error(_MARK_UNDECODABLE, lambda error: (UNDECODABLE, error.end))  # type: ignore[attr-defined]

CHUNK = 1 << 20
COMPRESSED_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz")
_DECOMPRESSORS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY&SY": bz2, rb"\xfd7zXZ\x00": lzma}
# UTF-32's little-endian mark begins with UTF-16's.
_BYTE_ORDER_MARKS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
_NOT_TEXT = {
    b"PK\x03\x04": "a ZIP archive or a workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Office file; save it as CSV or text",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard; unpack it, or use gzip",
    b"%PDF-": "a PDF file; extract its text",
    b"\x89PNG": "an image; name its folder",
    b"\xff\xd8\xff": "an image; name its folder",
}


def open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        head = file.read(10)
    for magic, module in _DECOMPRESSORS.items():
        if re.match(magic, head):
            return module.open(path)
    return path.open("rb")


def open_text(path: Path, encoding: str) -> IO[str]:
    """Lines end in LF, CRLF or CR, which they keep. A byte-order mark is left for the caller."""
    return io.TextIOWrapper(open_bytes(path), encoding, _MARK_UNDECODABLE, newline="")


def detect_encoding(path: Path) -> str:
    with open_bytes(path) as file:
        head = file.read(CHUNK)
    for magic, what in _NOT_TEXT.items():
        if head.startswith(magic):
            raise JobError(f"{path} is {what}")
    for encoding in _BYTE_ORDER_MARKS:
        if head.startswith("\ufeff".encode(encoding)):
            return encoding
    if head.count(0) > len(head) // 100 + 1:
        # In UTF-16, spaces, digits and line ends have a zero on the same side in any script.
        even, odd = head[::2].count(0), head[1::2].count(0)
        if max(even, odd) > 4 * min(even, odd):
            return "utf-16-le" if odd > even else "utf-16-be"
        if even + odd > len(head) // 10 or not _is_mostly_utf8(path):
            raise JobError(f"{path} does not look like text; if it is, name its --encoding")
    if _is_mostly_utf8(path):
        return "utf-8"
    if not _looks_western(path):
        raise JobError(
            f"{path} is not in UTF-8, UTF-16 or Windows-1252; name its --encoding, such as cp1251, gbk or"
            " shift_jis"
        )
    return "cp1252"


def _is_mostly_utf8(path: Path) -> bool:
    """Reads it all, as the first accent may be on the last line. Other encodings seldom pass for UTF-8."""
    wide = bad = 0
    with open_text(path, "utf-8") as file:
        while text := file.read(CHUNK):
            if not text.isascii():
                wide += len(text) - len(text.encode("ascii", "ignore"))
                bad += text.count(UNDECODABLE)
    return bad <= wide - bad


def _looks_western(path: Path) -> bool:
    """Accents stand alone or in twos, where other scripts have whole words of bytes above 127."""
    alone = in_words = 0
    with open_bytes(path) as file:
        while alone + in_words < 100_000 and (chunk := file.read(CHUNK)):
            for run in re.findall(rb"[\x80-\xff]+", chunk):
                if len(run) < 4:
                    alone += len(run)
                else:
                    in_words += len(run)
    return in_words <= alone
