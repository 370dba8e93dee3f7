"""Splits CSV and its relatives into rows, so that a stray quote spoils one line and not the rest."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

# Characters. It also bounds what a quote that is never closed can draw into memory.
_LONGEST_FIELD = 64 << 20
_DELIMITERS = "\t;,|"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*$')
# Before Python 3.11 the csv module refuses NUL, so it passes as a lone surrogate.
_NUL = "\udc00"
# No decoded text holds it.
NO_DELIMITER = "\udc01"


class Row(NamedTuple):
    line: int  # Its first, from 1.
    fields: list[str] | None  # None if its quotes make no sense.


def rows(lines: Iterable[str], delimiter: str, quotes: bool) -> Iterator[Row]:
    """Leaves out blank lines, rows of empty fields, and Excel's "sep=" line."""
    csv.field_size_limit(_LONGEST_FIELD)
    lines = iter(lines)
    first = next(lines, "")
    dialect: dict[str, Any] = {
        "delimiter": delimiter,
        "quoting": csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        "skipinitialspace": f"{delimiter} " in first,
        "strict": True,
    }
    source = enumerate(itertools.chain([first], lines), 1)
    again: collections.deque[tuple[int, str]] = collections.deque()
    taken: list[tuple[int, str]] = []  # The lines of the row that is being read.

    def feed() -> Iterator[str]:
        while line := (again.popleft() if again else next(source, None)):
            if line[0] > 1 or not _EXCEL_HINT.match(line[1]):
                taken.append(line)
                yield line[1].replace("\0", _NUL)

    while True:
        try:
            for fields in csv.reader(feed(), **dialect):
                if any(field.strip() for field in fields):
                    yield Row(taken[0][0], [field.replace(_NUL, "\0") for field in fields])
                taken.clear()
            return
        except csv.Error:
            # Its writer did not quote, as few do between tabs, or the line is damaged.
            number, text = taken[0]
            is_literal = delimiter in ("\t", NO_DELIMITER) or text.count('"') % 2 == 0
            yield Row(number, text.rstrip("\r\n").split(delimiter) if is_literal else None)
            again.extendleft(reversed(taken[1:]))
            taken.clear()


def detect_delimiter(lines: Iterable[str], quotes: bool) -> str:
    """The one that splits the first row, and gives most of the next rows as many fields."""
    sample = list(itertools.islice(lines, 100))
    if sample and (hint := _EXCEL_HINT.match(sample[0])):
        return hint[1]

    def merit(delimiter: str) -> tuple[float, int]:
        widths = [len(row.fields or ()) for row in rows(sample, delimiter, quotes)]
        if not widths or widths[0] < 2:
            return 0, delimiter == ","
        return widths.count(widths[0]) / len(widths), widths[0]

    return max(_DELIMITERS, key=merit)
