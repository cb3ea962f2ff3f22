"""Tables of numbers in text, as programs and spreadsheets write them."""

import codecs
import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from urfeld.errors import InputError
from urfeld.machine import in_parallel, thread_count

_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)([ed][+-]?\d+)?|nan|inf(inity)?)", re.IGNORECASE | re.ASCII)
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[+-]?\d)")
_EMPTY_ROW = re.compile(r'^[ \t,;|"]+(#.*)?$', re.MULTILINE)
_SPREADSHEET_ERROR = re.compile(r"#(REF!|VALUE!|DIV/0!|N/A|NUM!|NAME\?|NULL!)")
_IN_BYTES = re.compile(_SPREADSHEET_ERROR.pattern.encode())
_COLUMN_NUMBER = re.compile(r"(?<!\S)\d+:(?=\S)")  # as in CLASS's "1:k"
_BLOCK = 2**24  # bytes
_WORTH_ARROW = 2**21
_SPACE_BEFORE_UNIT = re.compile(r" +(?=[\[(])")


def _split(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None:
        return [field.strip('"') for field in line.split()]
    return [field.strip() for field in next(csv.reader([line], delimiter=delimiter), [])]


def _is_row(fields: list[str]) -> bool:
    filled = [field for field in fields if field]
    numbers = sum(bool(_NUMBER.fullmatch(field)) for field in filled)
    counts_columns = len(filled) > 2 and filled == [str(index) for index in range(len(filled))]  # pandas' header
    return numbers >= 2 and numbers > 0.6 * len(filled) and not counts_columns


def _is_first_under_header(fields: list[str], above: list[str]) -> bool:
    """A row with a decimal number, however many of its other cells are text or empty."""
    is_header = len(above) == len(fields) > 2 and all(above[1:]) and not any(map(_NUMBER.fullmatch, above))
    return is_header and any(_NUMBER.fullmatch(field) and not field.isdigit() for field in fields)


def _is_damaged_row(fields: list[str], width: int) -> bool:
    decimals = sum(bool(_NUMBER.fullmatch(field)) and not field.isdigit() for field in fields)
    return len(fields) == width and 2 * decimals >= width


@dataclass(frozen=True)
class TextTable:
    """`preamble` is the lines of the file above the first row."""

    path: Path
    preamble: list[str]
    delimiter: str | None
    first_row: list[str]

    @property
    def width(self) -> int:
        """The number of columns, not counting empty ones at the end."""
        return max(index for index, field in enumerate(self.first_row) if field) + 1

    def headers(self) -> list[list[str]]:
        """The lines above the rows that have a name for each column, the nearest first."""
        found = []
        for line in reversed(self.preamble):
            words = _SPACE_BEFORE_UNIT.sub("", re.sub(r"^(\s*#+\s*)? *(columns?\s*:)?", "", line, flags=re.IGNORECASE))
            words = _COLUMN_NUMBER.sub("", words)
            for names in (_split(words, self.delimiter), _split(words, ","), _split(words, None)):
                if len(names) >= self.width and not any(names[len(self.first_row) :]):
                    named = max((index + 1 for index, name in enumerate(names) if name), default=0)
                    found.append(names[: max(self.width, named)])
                    break
        return found

    def _blocks(self) -> Iterator[bytes]:
        """Whole lines, from the first row on."""
        with self.path.open(encoding="utf-8-sig", newline="") as stream:
            above = "".join(itertools.islice(stream, len(self.preamble))).encode()
        with self.path.open("rb") as stream:
            stream.seek(len(above) + 3 * (stream.read(3) == codecs.BOM_UTF8))
            while block := stream.read(_BLOCK):
                yield block + stream.readline()

    def chunks(self, wanted: list[int]) -> Iterator[list[np.ndarray]]:
        """The `wanted` columns as float64. Every row must have as many fields as the first."""
        blocks, done, is_large = self._blocks(), 0, self.path.stat().st_size > _WORTH_ARROW
        while batch := list(itertools.islice(blocks, thread_count())):
            parsed: list[list[np.ndarray] | None] = [None] * len(batch)
            if is_large and not any(b"\0" in block or (b"#" in block and _IN_BYTES.search(block)) for block in batch):
                from urfeld.io.columnar import parse_rows

                layout = self.delimiter, len(self.first_row), wanted
                parsed = in_parallel([partial(parse_rows, block, *layout) for block in batch])
            for block, columns in zip(batch, parsed, strict=True):
                yield columns or self._forgiving(block, wanted, done)
                done += 1

    def columns(self, wanted: list[int]) -> list[np.ndarray]:
        return [np.concatenate(parts) for parts in zip(*self.chunks(wanted), strict=True)]

    def _forgiving(self, block: bytes, wanted: list[int], blocks_before: int) -> list[np.ndarray]:
        body = _SPREADSHEET_ERROR.sub(r"\1", io.TextIOWrapper(io.BytesIO(block), "utf-8").read())
        layout = np.dtype([(str(i), "f8" if i in wanted else "U1") for i in range(len(self.first_row))])
        try:
            rows = self._load(body, layout)
        except ValueError:
            body = self._respelled(body)
            try:
                rows = self._load(body, layout)
            except ValueError as error:
                above = sum(earlier.count(b"\n") for earlier in itertools.islice(self._blocks(), blocks_before))
                fault = self._fault(body, wanted, len(self.preamble) + above + 1)
                raise InputError(fault or f"{error}. Repair that row.") from error
        return [rows[str(index)] for index in wanted]

    def _load(self, body: str, layout: np.dtype) -> np.ndarray:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # a last block of comments alone
            return np.loadtxt(io.StringIO(body), layout, delimiter=self.delimiter, quotechar='"', ndmin=1)

    def _respelled(self, body: str) -> str:
        """The rows without empty ones, and with Fortran exponents and decimal commas as NumPy reads them."""
        body = _FORTRAN_EXPONENT.sub("e", _EMPTY_ROW.sub("", body)).replace("\N{MINUS SIGN}", "-")
        if self.delimiter == "," or not re.search(r"\d,\d", body):
            return body
        if re.search(r"\d\.\d", re.sub("#.*", "", body)):
            raise InputError("its numbers hold both commas and points. Save them without thousands separators.")
        return body.replace(",", ".")

    def _fault(self, body: str, wanted: list[int], first_line: int) -> str | None:
        for number, line in enumerate(body.split("\n"), first_line):
            fields = _split(line.partition("#")[0], self.delimiter)
            if fields and len(fields) != len(self.first_row):
                return (
                    f"line {number} has {len(fields)} fields and the first row has {len(self.first_row)}. If the "
                    "file is truncated, copy it again; otherwise repair the line, or start it with #."
                )
            for index in wanted if fields else []:
                if not _NUMBER.fullmatch(fields[index]) or "," in fields[index]:
                    return (
                        f"line {number} has {fields[index][:40]!r} in column {index + 1}. Write a plain number there."
                    )
        return None


def read_text(path: Path, skip: int = 0, *, or_column: bool = False) -> TextTable:
    """Find the first row of numbers after `skip` lines, and the separator: semicolons, bars, commas, tabs or spaces.

    A lone number may be a count or a title, so it is a row only with `or_column`, and where no line has more.
    """
    with path.open(encoding="utf-8-sig") as stream:
        text = _SPREADSHEET_ERROR.sub(r"\1", stream.read(2**21))  # or they would pass for comments
    preamble: list[str] = []
    for line in itertools.islice(io.StringIO(text), 10_000):
        content = line.partition("#")[0].rstrip("\n")
        above = preamble[-1] if preamble else "#"
        under_tabs = above.count("\t") == content.count("\t") > 1 and not above.startswith("#")
        for delimiter in (";", "|", *["\t"] * under_tabs, None, ",", "\t") if len(preamble) >= skip else ():
            fields = _split(content, delimiter)
            if delimiter and _is_first_under_header(fields, _split(above, delimiter)):
                return TextTable(path, preamble, delimiter, fields)
            if _is_row(fields) and (delimiter or not fields[0].endswith(",")):
                if len(preamble) > skip and _is_damaged_row(_split(above.partition("#")[0], delimiter), len(fields)):
                    preamble.pop()  # to be refused by name, not dropped as a title
                return TextTable(path, preamble, delimiter, fields)
        preamble.append(line.rstrip("\n"))
    for number, line in enumerate(preamble if or_column else ()):
        if len(fields := _split(line.partition("#")[0], None)) == 1 and _NUMBER.fullmatch(fields[0]):
            return TextTable(path, preamble[:number], None, fields)
    raise InputError(
        "it has no rows of numbers. Give a table of two or more columns, separated by spaces, commas or semicolons, "
        "and with no thousands separators."
    )
