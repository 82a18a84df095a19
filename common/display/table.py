"""Tables as text."""

from typing import Any

Table = dict[str, dict[str, Any]]


def format_table(table: Table) -> str:
    rows = [
        ["", *next(iter(table.values()), {})],
        *([name, *map(format_cell, row.values())] for name, row in table.items()),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)


def format_cell(value: float | str | None) -> str:
    if isinstance(value, str):
        return value
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:,.3f}"
