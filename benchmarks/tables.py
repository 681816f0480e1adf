"""Prints Markdown tables, a row at a time."""

from collections.abc import Sequence


def print_row(cells: Sequence[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(names: Sequence[str]) -> None:
    print_row(names)
    print_row(["---", *["--:"] * (len(names) - 1)])


def format_milliseconds(time: float | None) -> str:
    return "" if time is None else f"{time:.3g}" if time < 999.5 else f"{time:.0f}"
