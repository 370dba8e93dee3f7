"""Reads the records of a text, CSV, JSON Lines or Parquet file."""

import codecs
import dataclasses
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._errors import JobError
from . import delimited
from .decoding import COMPRESSED_SUFFIXES, detect_encoding, open_text
from .records import Columns, Reader, ReadOptions, Record, choose_columns, text_record

FORMATS = ("text", "csv", "jsonl", "parquet")
_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
}
_UNDERSTOOD = {
    "images": (),
    "text": ("encoding",),
    "jsonl": ("encoding", "text_column", "id_column"),
    "parquet": ("text_column", "id_column"),
    "csv": ("encoding", "text_column", "id_column", "delimiter", "header", "quotes"),
}


def refuse_idle_flags(path: Path, kind: str, options: ReadOptions) -> None:
    """A flag that would do nothing shows that the input is not being read as its user thinks."""
    for name, value in dataclasses.asdict(options).items():
        understood = name in _UNDERSTOOD[kind] or (name == "format" and kind in FORMATS)
        if value != getattr(ReadOptions, name) and not understood:
            flag = f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
            advice = ", or name another --format" if kind in FORMATS else ""
            raise JobError(f"{path} is read as {kind}, which takes no {flag}; leave it out{advice}")


def open_file(path: Path, options: ReadOptions) -> Reader:
    suffix = path.suffix.lower()
    if suffix in COMPRESSED_SUFFIXES:
        suffix = Path(path.stem).suffix.lower()
    with path.open("rb") as file:
        is_parquet = file.read(5) == b"PAR1\x15"
    kind = options.format or ("parquet" if is_parquet else _BY_SUFFIX.get(suffix, "text"))
    refuse_idle_flags(path, kind, options)
    if kind == "parquet":
        return _parquet(path, options)
    encoding = codecs.lookup(options.encoding or detect_encoding(path)).name
    if suffix in (".tsv", ".tab") and not options.delimiter:
        options = dataclasses.replace(options, delimiter="\t")
    reader = {"text": _text, "csv": _csv, "jsonl": _jsonl}[kind](path, encoding, options)
    return Reader({"format": kind, "encoding": encoding} | reader.settings, reader.records)


def _lines(path: Path, encoding: str) -> Iterator[str]:
    with open_text(path, encoding) as file:
        for line in file:
            yield line.removeprefix("\ufeff")  # Files that were joined have a mark each.


def _filled_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(_lines(path, encoding), 1):
        if line.strip():
            yield number, line.rstrip("\r\n")


def _text(path: Path, encoding: str, _: ReadOptions) -> Reader:
    return Reader(
        {}, lambda: (text_record(n, f"line {n}", text) for n, text in _filled_lines(path, encoding))
    )


def _csv(path: Path, encoding: str, options: ReadOptions) -> Reader:
    delimiter = options.delimiter or delimited.detect_delimiter(_lines(path, encoding), options.quotes)

    first = next(
        delimited.rows(_lines(path, encoding), delimiter, options.quotes), delimited.Row(1, ["text"])
    )
    if first.fields is None:
        raise JobError(
            f"line {first.line} of {path} has a quote that is not closed; mend it, or add --no-quotes"
        )
    names = first.fields if options.header else [str(i + 1) for i in range(len(first.fields))]
    columns = choose_columns(names, options, names_are_sure=not options.header)
    text_at = names.index(columns.text_column)
    id_at = None if columns.id_column is None else names.index(columns.id_column)

    def record(number: int, row: delimited.Row) -> Record:
        where, fields = f"line {row.line}", row.fields or []
        identifier = number if id_at is None else fields[id_at] if id_at < len(fields) else None
        if row.fields is None:
            return Record(identifier, where, None, "it has a quote that is not closed")
        if len(fields) <= text_at or any(fields[len(names) :]):
            return Record(identifier, where, None, f"expected {len(names)} fields, but got {len(fields)}")
        return text_record(identifier, where, fields[text_at])

    def records() -> Iterator[Record]:
        # In a lone column, a comma can only be part of the text.
        separator = delimiter if len(names) > 1 else delimited.NO_DELIMITER
        rows = delimited.rows(_lines(path, encoding), separator, options.quotes)
        return itertools.starmap(record, enumerate(itertools.islice(rows, int(options.header), None), 1))

    layout = {"delimiter": delimiter, "header": options.header, "quotes": options.quotes}
    return Reader(layout | columns._asdict(), records)


def _parse_json(line: str) -> Any:
    """Returns the error, if there is one."""
    try:
        return json.loads(line, strict=False)
    except (ValueError, RecursionError) as error:
        return error


def _jsonl(path: Path, encoding: str, options: ReadOptions) -> Reader:
    names: dict[str, None] = {}
    sampled = usable = 0
    for _, line in itertools.islice(_filled_lines(path, encoding), 1000):
        value = _parse_json(line)
        if not sampled and line.strip() in ("[", "{"):
            sampled = 1
            break
        names |= dict.fromkeys(value if isinstance(value, dict) else ())
        sampled += 1
        usable += isinstance(value, dict | str)
    if sampled and not usable:
        raise JobError(
            f"{path} does not have a JSON object on each line; `jq -c '.[]'` makes that of an array"
        )
    columns = choose_columns(list(names), options) if names else Columns("text", None)

    def record(number: int, line: str) -> Record:
        where, value = f"line {number}", _parse_json(line)
        identifier = number if columns.id_column is None else None
        if isinstance(value, dict):
            if columns.id_column is not None:
                identifier = value.get(columns.id_column)
            return text_record(identifier, where, value.get(columns.text_column))
        if isinstance(value, Exception):
            reason = (
                f"{value.msg} (column {value.colno})" if isinstance(value, json.JSONDecodeError) else value
            )
            return Record(identifier, where, None, f"it is not JSON: {reason}")
        if not isinstance(value, str):
            return Record(identifier, where, None, "it is neither an object nor a string")
        return text_record(identifier, where, value)

    return Reader(columns._asdict(), lambda: itertools.starmap(record, _filled_lines(path, encoding)))


def _parquet(path: Path, options: ReadOptions) -> Reader:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise JobError("reading Parquet needs pyarrow; run `pip install pyarrow`") from None

    def unreadable(error: Exception) -> JobError:
        return JobError(f"cannot read {path} as Parquet: {error}")

    try:
        with path.open("rb") as file:
            columns = choose_columns(pyarrow.parquet.read_schema(file).names, options)
    except pyarrow.ArrowException as error:
        raise unreadable(error) from None

    def rows() -> Iterator[dict[str, Any]]:
        wanted = list({name for name in columns if name is not None})
        with path.open("rb") as file:
            # With a buffer it reads a page at a time, and otherwise a whole row group.
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            for batch in table.iter_batches(256, columns=wanted, use_threads=False):
                yield from batch.to_pylist()

    def records() -> Iterator[Record]:
        try:
            for number, row in enumerate(rows(), 1):
                identifier = number if columns.id_column is None else row[columns.id_column]
                yield text_record(identifier, f"row {number}", row[columns.text_column])
        except (pyarrow.ArrowException, UnicodeError) as error:
            raise unreadable(error) from None

    return Reader({"format": "parquet"} | columns._asdict(), records)
