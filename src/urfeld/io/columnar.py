"""The fast way through a large text table: Arrow's CSV reader, after a pass that makes the rows regular."""

import numpy as np
import pyarrow as arrow
from pyarrow import csv

from urfeld.mesh.compiled import compiled

_NEWLINE, _SPACE, _HASH, _POINT, _COMMA, _E = b"\n #.,e"


@compiled
def _regularise(text: np.ndarray, out: np.ndarray, delimiter: int, decimal_comma: bool) -> int:
    """Copy without comments and padding, with single spaces between fields and with exponents as e."""
    size, in_comment, last = 0, False, _NEWLINE
    for byte in text:
        if byte == _NEWLINE or byte == 13:
            size -= last == _SPACE
            byte, in_comment = _NEWLINE, False
        elif in_comment or byte == _HASH:
            in_comment = True
            continue
        elif byte <= _SPACE:
            if byte != delimiter or delimiter == _SPACE:
                byte = _SPACE
                if last in (_SPACE, _NEWLINE):
                    continue
        elif byte | 32 == 100 and (48 <= last <= 57 or last == _POINT):
            byte = _E
        elif byte == _COMMA and decimal_comma:
            byte = _POINT
        out[size], last = byte, byte
        size += 1
    return size - (last == _SPACE)


def _parsed(rows: bytes | np.ndarray, delimiter: str, width: int, wanted: list[int]) -> list[np.ndarray] | None:
    types = {str(place): arrow.float64() for place in wanted}
    try:
        table = csv.read_csv(
            arrow.py_buffer(rows),
            csv.ReadOptions(column_names=list(map(str, range(width))), use_threads=False, block_size=2**22),
            csv.ParseOptions(delimiter=delimiter),
            csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[]),
        )
    except arrow.ArrowInvalid:
        return None
    return [table[str(place)].to_numpy() for place in wanted]


def parse_rows(rows: bytes, delimiter: str | None, width: int, wanted: list[int]) -> list[np.ndarray] | None:
    """The `wanted` of `width` columns, or None where a row needs the forgiving reader or its message."""
    separator = delimiter or " "
    if b"#" not in rows and (delimiter or b"\t" not in rows) and (columns := _parsed(rows, separator, width, wanted)):
        return columns
    regular = np.empty(len(rows), np.uint8)
    decimal_comma = separator != "," and b"." not in rows
    size = _regularise(np.frombuffer(rows, np.uint8), regular, ord(separator), decimal_comma)
    return _parsed(regular[:size], separator, width, wanted)
