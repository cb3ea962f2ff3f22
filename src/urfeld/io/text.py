"""Tables of numbers in text, as programs and spreadsheets write them."""

import csv
import io
import itertools
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from urfeld.errors import InputError

_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)([ed][+-]?\d+)?|nan|inf(inity)?)", re.IGNORECASE | re.ASCII)
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[+-]?\d)")
_EMPTY_ROW = re.compile(r'^[ \t,;|"]+(#.*)?$', re.MULTILINE)
_SPREADSHEET_ERROR = re.compile(r"#(REF!|VALUE!|DIV/0!|N/A|NUM!|NAME\?|NULL!)")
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


def _is_damaged_row(fields: list[str], width: int) -> bool:
    decimals = sum(bool(_NUMBER.fullmatch(field)) and not field.isdigit() for field in fields)
    return len(fields) == width and 2 * decimals >= width


@dataclass(frozen=True)
class TextTable:
    """`preamble` is the lines above the first row, and `body` the rest."""

    preamble: list[str]
    body: str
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
            words = _SPACE_BEFORE_UNIT.sub("", re.sub(r"^\s*#*\s*(columns?\s*:)?", "", line, flags=re.IGNORECASE))
            for names in (_split(words, self.delimiter), _split(words, ","), _split(words, None)):
                if len(names) >= self.width and not any(names[self.width :]):
                    found.append(names[: self.width])
                    break
        return found

    def columns(self, wanted: list[int]) -> list[np.ndarray]:
        """The `wanted` columns as float64. Every row must have as many fields as the first."""
        layout = np.dtype([(str(i), "f8" if i in wanted else "U1") for i in range(len(self.first_row))])
        try:
            rows = self._load(self.body, layout)
        except ValueError:
            try:
                rows = self._load(self._respelled(), layout)
            except ValueError as error:
                raise InputError(self._fault(wanted) or f"{error}. Repair that row.") from error
        return [rows[str(index)] for index in wanted]

    def _load(self, body: str, layout: np.dtype) -> np.ndarray:
        return np.loadtxt(io.StringIO(body), layout, delimiter=self.delimiter, quotechar='"', ndmin=1)

    def _respelled(self) -> str:
        """The rows without empty ones, and with Fortran exponents and decimal commas as NumPy reads them."""
        body = _FORTRAN_EXPONENT.sub("e", _EMPTY_ROW.sub("", self.body)).replace("\N{MINUS SIGN}", "-")
        if self.delimiter == "," or not re.search(r"\d,\d", body):
            return body
        if re.search(r"\d\.\d", re.sub("#.*", "", body)):
            raise InputError("its numbers hold both commas and points. Save them without thousands separators.")
        return body.replace(",", ".")

    def _fault(self, wanted: list[int]) -> str | None:
        for number, line in enumerate(self._respelled().split("\n"), len(self.preamble) + 1):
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


def read_text(path: Path) -> TextTable:
    """Find the first row of numbers, and the separator: semicolons, bars, commas, tabs or spaces."""
    text = _SPREADSHEET_ERROR.sub(r"\1", path.read_text(encoding="utf-8-sig"))  # or they would pass for comments
    preamble: list[str] = []
    for line in itertools.islice(io.StringIO(text[: 2**22]), 10_000):
        content = line.partition("#")[0].rstrip("\n")
        for delimiter in (";", "|", None, ",", "\t"):
            if _is_row(fields := _split(content, delimiter)) and (delimiter or not fields[0].endswith(",")):
                if preamble and _is_damaged_row(_split(preamble[-1].partition("#")[0], delimiter), len(fields)):
                    preamble.pop()  # to be refused by name, not dropped as a title
                return TextTable(preamble, text[sum(map(len, preamble)) + len(preamble) :], delimiter, fields)
        preamble.append(line.rstrip("\n"))
    raise InputError(
        "it has no rows of numbers. Give a table whose columns are separated by spaces, commas or semicolons."
    )
