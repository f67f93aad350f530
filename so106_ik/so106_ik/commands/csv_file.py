"""Reading CSV recordings as people and spreadsheets save them, and writing one back."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from so106_core.arrays import Array, floats
from so106_core.documents import TYPOGRAPHY, naming, read_text, warn
from so106_core.errors import So106Error

MAX_BYTES = 50_000_000
MAX_LINE, MAX_COLUMNS = 1_000_000, 4096  # Characters; cells in a row.
MAX_CELLS = 25_000_000  # Lines times columns, since short rows are filled out.
VERSION_COLUMN, VERSION = "format_version", 1

_HEADER_WITHIN = 50  # Lines of titles and notes that may come first.
_DELIMITERS = ",;\t| "
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_LABEL = re.compile(r"#\d+( |$)")
_FAULT = re.compile(r"#[A-Z0-9/]+[!?]|#N/A|#{3,}")
_UNITS = {
    **{unit: unit for unit in ("norm", "cm", "mm")},
    **dict.fromkeys(("rad", "radian", "radians"), "rad"),
    **dict.fromkeys(("deg", "degree", "degrees", "°"), "deg"),
    **dict.fromkeys(("m", "metres", "meters"), "m"),
}

Cell = str | float
Row = tuple[int, list[str]]  # Its number, and its cells.


@dataclass(frozen=True)
class Table:
    """The wanted columns of a file as numbers, and the rest as text."""

    path: str
    rows: list[int]  # Each row's number, as a spreadsheet shows it.
    values: Array  # A column for each wanted name.
    units: list[str]  # What each wanted column's heading says, or "".
    others: dict[str, list[str]]


def heading(cell: str) -> tuple[str, str]:
    """Return a heading's name and unit: "Shoulder Pan [deg]" and "shoulder_pan.pos" both pass."""
    words = re.findall(r"[^\W_]+|°", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower())
    unit = _UNITS[words.pop()] if len(words) > 1 and words[-1] in _UNITS else ""
    if len(words) > 1 and words[-1] in ("pos", "position"):
        words.pop()
    return "".join(words), unit


def _split(lines: list[str], delimiter: str, whole: bool = False) -> Iterator[Row]:
    """Yield each row that holds cells, with its number. In a `whole` file, quotes must close."""
    if delimiter == " ":
        lines = [line.strip().replace("\t", " ") for line in lines]
    reader = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    rows, start = reader(lines), 0
    try:
        for number, row in enumerate(rows, 1):
            if whole and rows.line_num > start + 1:  # A stray quote would swallow these lines.
                next(reader(lines[start : rows.line_num], strict=True))
            start, cells = rows.line_num, [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if len(cells) > MAX_COLUMNS:
                raise So106Error(f"row {number} is over the limit of {MAX_COLUMNS} columns")
            if cells:
                yield number, cells
    except csv.Error:
        raise So106Error(f"line {start + 1} has an unclosed quote, or a huge cell") from None


def _is_note(cells: list[str]) -> bool:
    """Whether a row is a comment or a Markdown fence. A spreadsheet's #N/A starts a real row."""
    return cells[0].startswith(("#", "```")) and not (cells[1:] and _FAULT.fullmatch(cells[0]))


def _number(cell: str) -> float | None:
    cell = cell.removeprefix("'").removeprefix("=").strip('"')  # A spreadsheet's "keep as text".
    value = float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.nan
    return value if math.isfinite(value) else None


def _find_header(lines: list[str], names: Sequence[str]) -> tuple[str, int, list[str]]:
    """Return the delimiter, the header's row number (0 for none) and its cells."""
    keys = [heading(name)[0] for name in names]
    best: tuple[int, list[str]] = (0, [])
    for delimiter in _DELIMITERS:
        for number, cells in _split(lines[:_HEADER_WITHIN], delimiter):
            found = {heading(cell)[0] for cell in cells}
            present = [name for name, key in zip(names, keys, strict=True) if key in found]
            if len(present) == len(names):
                return delimiter, number, cells
            best = max(best, (number, present), key=lambda entry: len(entry[1]))
    if len(best[1]) > 1:
        missing = ", ".join(name for name in names if name not in best[1])
        raise So106Error(f"the header in row {best[0]} has no column {missing}")
    for delimiter in _DELIMITERS:
        rows = (row for _, row in _split(lines[:_HEADER_WITHIN], delimiter) if not _is_note(row))
        first = next(rows, [])
        if len(first) == len(names) and all(_number(cell) is not None for cell in first):
            return delimiter, 0, list(names)
    raise So106Error(f"no header names the columns {', '.join(names)}: add one, or keep only them")


def _parse(path: str, lines: list[str], names: Sequence[str]) -> Table:
    if max(map(len, lines), default=0) > MAX_LINE:
        raise So106Error(f"a line is over the limit of {MAX_LINE:,} characters")
    delimiter, header_row, header = _find_header(lines, names)
    if len(lines) * len(header) > MAX_CELLS:
        raise So106Error(f"its lines times its columns are over the limit of {MAX_CELLS:,} cells")
    headings = [heading(cell) for cell in header]
    columns = []
    for name in names:
        places = [i for i, (key, _) in enumerate(headings) if key == heading(name)[0]]
        if len(places) > 1:
            raise So106Error(f"row {header_row} names column {name} twice: keep one")
        columns += places
    units = [headings[i][1] for i in columns]
    kept = {
        i: cell if header.index(cell) == i else f"{cell}_{i + 1}"
        for i, cell in enumerate(header)
        if cell and i not in columns
    }
    rows: list[int] = []
    skipped: list[int] = []
    values: list[list[float]] = []
    others: dict[str, list[str]] = {name: [] for name in kept.values()}
    # Where the first column holds text, "#1" before a full row is a label, and not a comment.
    firsts = (cells[0] for row, cells in _split(lines, delimiter) if row > header_row)
    labelled = 0 not in columns and all(_number(first) is None for first in firsts)
    for row, cells in _split(lines, delimiter, whole=True):
        if row <= header_row or cells == header:
            continue
        numbers = [_number(cells[i]) if i < len(cells) else None for i in columns]
        if _is_note(cells) and (None in numbers or not (labelled and _LABEL.match(cells[0]))):
            skipped += [] if None in numbers else [row]
            continue
        if len(cells) > len(header):
            raise So106Error(
                f"row {row} has {len(cells)} cells for {len(header)} columns: "
                "with decimal commas, put semicolons between the cells"
            )
        cells += [""] * (len(header) - len(cells))
        if not rows and all(cells[i].strip("()[]").lower() in (*_UNITS, "-") for i in columns):
            stated = (_UNITS.get(cells[i].strip("()[]").lower()) for i in columns)  # A units row.
            units = [new or old for new, old in zip(stated, units, strict=True)]
            continue
        if None in numbers:
            place = numbers.index(None)
            cell = cells[columns[place]]
            fault = f"{cell[:40]!r} is not a number" if cell else "the cell is empty"
            raise So106Error(f"row {row}, column {names[place]}: {fault}")
        rows.append(row)
        values.append([number for number in numbers if number is not None])
        for i, name in kept.items():
            decimal_comma = delimiter != "," and _NUMBER.fullmatch(cells[i])
            others[name].append(cells[i].replace(",", ".") if decimal_comma else cells[i])
    if not rows:
        raise So106Error("there are no rows under the header")
    if skipped:
        warn(path, f"skipped {len(skipped)} full row(s) that start with #, from row {skipped[0]}")
    return Table(path, rows, floats(values), units, others)


def read_table(path: str, names: Sequence[str]) -> Table:
    """Read the named columns. A fault raises `So106Error`, naming its row and column."""
    text = read_text(path, MAX_BYTES).translate(TYPOGRAPHY).replace("\u2013", "-")
    with naming(path):
        return _parse(path, io.StringIO(text).readlines(), names)


def format_csv(records: Sequence[dict[str, Cell]]) -> str:
    """Return records as CSV, with a last column for the format's version."""

    def text(cell: Cell) -> str:
        if not isinstance(cell, str):
            return f"{round(cell, 9) + 0:.12g}"
        is_formula = cell.startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell)
        return "'" + cell if is_formula else cell  # A spreadsheet must not run it.

    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow([*map(text, records[0]), VERSION_COLUMN])
    writer.writerows([*map(text, record.values()), VERSION] for record in records)
    return out.getvalue()
