"""Sheets of samples and pairs: TSV, CSV or JSON, as spreadsheets and people save them."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gridflow.errors import ConfigError
from gridflow.workflow.read import limits
from gridflow.workflow.read.problems import Location
from gridflow.workflow.read.schema import Pair, SampleGroup, as_text
from gridflow.workflow.read.tables import check, read_text
from gridflow.workflow.read.text import as_data

UNNAMED_GROUP = "samples"

_GROUP_COLUMNS = {
    "group": "name",
    "group_name": "name",
    **dict.fromkeys(("sample", "sample_id", "sample_name"), "samples"),
}
_PAIR_COLUMNS = {"tumor": "experiment", "normal": "control", "tumor_type": "experiment_type"}
_OWN_COLUMNS = {*SampleGroup.model_fields, *Pair.model_fields}
_SEPARATORS = "\t,;|"
_HEADER_WITHIN = 50
_SPREADSHEET_ERROR = re.compile(r"#(N/A|(DIV/0|NULL|NUM|REF|SPILL|VALUE|CALC)!|NAME\?)")

Row = dict[str, Any]


def read_groups(location: Location) -> list[SampleGroup]:
    """One group for each row. Rows that share a name are one group with different metadata."""
    groups = []
    spellings: dict[str, str] = {}
    for where, row in _rows(location, ("samples",), _GROUP_COLUMNS):
        samples = row.pop("samples", "")
        if not isinstance(samples, list):
            samples = [name for name in re.split(r"[,;\n]", str(samples or "")) if name.strip()]
        if not samples:
            location.error(where, "names no sample: fill in its samples column, or remove the row")
            continue
        table = {
            "name": row.pop("name", UNNAMED_GROUP),
            "samples": samples,
            "metadata": _metadata(row, location, where),
        }
        if group := check(SampleGroup, table, location, f"{where}: "):
            groups.append(group)
            for name in group.samples:
                if (first := spellings.setdefault(name.casefold(), name)) != name:
                    location.warn(where, f'"{first}" and "{name}" are two samples: spell them alike if they are one')
    return groups


def read_pairs(location: Location) -> list[Pair]:
    pairs = []
    for where, row in _rows(location, ("pair_id", "experiment"), _PAIR_COLUMNS):
        table = {key: row.pop(key) or "" for key in Pair.model_fields if key in row and key != "metadata"}
        if pair := check(Pair, {**table, "metadata": _metadata(row, location, where)}, location, f"{where}: "):
            pairs.append(pair)
    return pairs


def _metadata(row: Row, location: Location, where: str) -> dict[str, str]:
    if isinstance(row.get("metadata"), dict):
        row.update(row.pop("metadata"))
    try:
        return {key: as_data(as_text("" if value is None else value)) for key, value in row.items()}
    except ConfigError as error:
        location.error(where, f"a value of its metadata will not do: {error}")
        return {}


def _rows(location: Location, required: tuple[str, ...], aliases: Mapping[str, str]) -> Iterator[tuple[str, Row]]:
    text = read_text(location)
    if location.file.lower().endswith(".json"):
        return _json_rows(text, location, required, aliases)
    csv.field_size_limit(limits.FILE_BYTES)
    lines = io.StringIO(text).readlines()
    for number, line in enumerate(lines[:_HEADER_WITHIN]):
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            header = [_column(cell, aliases) for cell in next(csv.reader([line], delimiter=separator), [])]
            if set(required) <= set(header) and not _is_title(header, lines[number + 1 :], aliases):
                return _table_rows(lines, number + 1, header, separator, location)
    columns = " and ".join(required)
    raise location.fatal(
        None, f"has no header row with {columns}: add one, with tabs, commas or semicolons between columns"
    )


def _is_title(header: list[str], later: list[str], aliases: Mapping[str, str]) -> bool:
    """Whether a lone word such as "Samples" stands above the real header."""
    named = list(filter(None, header))
    rows = ([_column(cell, aliases) for cell in re.split(f"[{_SEPARATORS}]", line)] for line in later[:_HEADER_WITHIN])
    return len(named) == 1 and any(named[0] in row and len(set(row) - {""}) > 1 for row in rows)


def _column(cell: str, aliases: Mapping[str, str]) -> str:
    name = re.sub(r"[\s-]+", "_", cell.strip().strip('"#').strip().lower())
    return aliases.get(name, name)


def _table_rows(
    lines: list[str], start: int, header: list[str], separator: str, location: Location
) -> Iterator[tuple[str, Row]]:
    named = list(filter(None, header))
    if len(set(named)) < len(named):
        raise location.fatal(f"line {start}", f"two columns mean the same ({', '.join(named)}): rename or remove one")
    titles = [cell.strip() for cell in next(csv.reader([lines[start - 1]], delimiter=separator))]
    for where, cells in _cells(lines, start, separator, location):
        broken = next(filter(_SPREADSHEET_ERROR.fullmatch, cells), None)
        if not any(cells) or cells == titles or (cells[0].startswith(("#", "```")) and cells[0] != broken):
            continue
        if any(cells[len(header) :]):
            location.error(where, f"has more cells than the header: put quotes around a cell that holds {separator!r}")
            continue
        if broken:
            location.warn(where, f"holds the spreadsheet error {broken}, which is taken as text: correct the cell")
        cells += [""] * (len(header) - len(cells))
        yield where, _row(zip(titles, header, cells, strict=False))


def _cells(lines: list[str], start: int, separator: str, location: Location) -> Iterator[tuple[str, list[str]]]:
    # Only a quote that is never closed can take the empty line at the end into a cell.
    reader = csv.reader([*lines[start:], ""], delimiter=separator, skipinitialspace=True)
    number = start + 1
    for cells in reader:
        if cells and start + reader.line_num > len(lines):
            raise location.fatal(f"line {number}", "has a quote that is never closed: close it, or remove it")
        yield f"line {number}", [cell.strip() for cell in cells]
        number = start + reader.line_num + 1


def _row(cells: Iterable[tuple[str, str, Any]]) -> Row:
    """From each cell's title, column name and value. A rule may write the column `Tissue` as {Tissue} or {tissue}."""
    row = {}
    for title, name, value in cells:
        if name:
            row[name] = value
            if name not in _OWN_COLUMNS:
                row[title] = value
    return row


def _json_rows(
    text: str, location: Location, required: tuple[str, ...], aliases: Mapping[str, str]
) -> Iterator[tuple[str, Row]]:
    try:
        items = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise location.fatal(None, f"is not valid JSON: {error}") from None
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise location.fatal(None, f"use a list of objects, each with {' and '.join(required)}")
    for number, item in enumerate(items, 1):
        yield f"item {number}", _row((key, _column(key, aliases), value) for key, value in item.items())
