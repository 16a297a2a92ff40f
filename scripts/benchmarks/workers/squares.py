"""The trivial function of `pack-functions` and `million`, and the check of its values."""

from collections.abc import Iterable


def square(number: int) -> int:
    return number * number


def check(values: Iterable[int], count: int) -> None:
    """Takes each value as it comes, and keeps none."""
    for number, value in zip(range(count), values, strict=True):
        assert value == number * number, f"call {number} returned {value}"
