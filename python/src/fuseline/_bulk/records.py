"""What every kind of input is read into, and the choice of a table's columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .._errors import JobError
from .decoding import UNDECODABLE

_TEXT_NAMES = ("text", "sentence", "content", "contents", "body", "document", "passage")
_ID_NAMES = ("id", "_id")


class Record(NamedTuple):
    id: str | int | None  # None only with a problem.
    where: str  # For a person: "line 12".
    value: str | Path | None  # A text or an image, or None with a problem.
    problem: str | None = None


@dataclass(frozen=True)
class ReadOptions:
    """The flags about the input. None leaves a choice to the reader."""

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header: bool = True
    quotes: bool = True
    text_column: str | None = None
    id_column: str | None = None


class Reader(NamedTuple):
    settings: dict[str, Any]  # Every choice that decides what the records are.
    records: Callable[[], Iterator[Record]]  # From the beginning, each time.


class Columns(NamedTuple):
    text_column: str
    id_column: str | None


def choose_columns(names: Sequence[str], options: ReadOptions, names_are_sure: bool = True) -> Columns:
    """Unless `names_are_sure`, they may be a first row of data, which must not be lost as a header."""
    listed = ", ".join(repr(name[:40]) for name in names[:30])

    def find(*wanted: str) -> str | None:
        exact = (name for name in names if name == wanted[0])
        loose = (name for one in wanted for name in names if name.strip().lower() == one.strip().lower())
        return next(exact, None) or next(loose, None)

    def named(flag: str, wanted: str) -> str:
        if wanted not in names and not find(wanted):
            raise JobError(f"{flag} is {wanted!r}, but the columns are {listed}")
        return find(wanted) or wanted

    ids = find(*_ID_NAMES) if options.id_column is None else named("--id-column", options.id_column)
    if options.text_column is not None:
        return Columns(named("--text-column", options.text_column), ids)
    if text := find(*_TEXT_NAMES):
        return Columns(text, ids)
    others = [name for name in names if name and name != ids]
    if len(others) == 1 and (names_are_sure or ids):
        return Columns(others[0], ids)
    advice = "" if names_are_sure else ", and add --no-header if the first row is data"
    raise JobError(f"the columns are {listed}; name the one to embed with --text-column{advice}")


def text_record(identifier: Any, where: str, text: Any) -> Record:
    """Checks a row's two values, which may be of any type that JSON or Parquet has."""
    if isinstance(identifier, bytes):
        identifier = identifier.hex()
    elif isinstance(identifier, float) and identifier != identifier:
        identifier = None
    elif (
        isinstance(identifier, float) and identifier.is_integer()
    ):  # pandas does that to a column with a gap.
        identifier = int(identifier)
    if identifier is None or identifier == "":
        return Record(None, where, None, "it has no id")
    if type(identifier) is not int:
        identifier = str(identifier)

    if isinstance(text, bytes):
        text = text.decode(errors="surrogateescape")
    elif type(text) in (int, float):
        text = str(text) if text == text else None
    if text is None or (isinstance(text, str) and not text.strip()):
        return Record(identifier, where, None, "it has no text")
    if not isinstance(text, str):
        return Record(identifier, where, None, f"expected a text, but got a {type(text).__name__}")
    if UNDECODABLE in text or UNDECODABLE in str(identifier):
        return Record(identifier, where, None, "it has bytes that are not in the file's encoding")
    return Record(identifier, where, text)
