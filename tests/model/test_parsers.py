import re
from datetime import timedelta
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridflow.errors import ConfigError
from gridflow.model.resources import format_clock, format_memory, format_walltime, parse_memory, parse_walltime

KIB_PER_UNIT = {"K": 1, "M": 1024, "": 1024, "G": 1024**2, "T": 1024**3}


@pytest.mark.parametrize(
    ("text", "mib"),
    [
        *[("4G", 4096), ("4g", 4096), (" 4 G ", 4096), ("2000M", 2000), ("1T", 1048576), ("512", 512), (512, 512)],
        *[("0.5G", 512), ("1.9G", 1946), ("2.000000G", 2048), ("1K", 1), ("1025K", 2), ("Unlimited", None)],
    ],
)
def test_memory(text, mib):
    assert parse_memory(text) == mib


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        *[("2GB", '"2G"'), ("2GiB", '"2G"'), ("1048576B", '"1M"'), ("0G", '"unlimited"'), ("-1G", '"4G"')],
        *[("", '"4G"'), ("lots", '"4G"'), ("1,5G", '"4G"'), ("1e9", '"4G"'), (True, '"4G"'), (float("nan"), '"4G"')],
    ],
)
def test_refused_memory_comes_with_a_spelling(text, advice):
    with pytest.raises(ConfigError, match=advice):
        parse_memory(text)


def test_a_refused_fraction_is_given_in_whole_mib():
    with pytest.raises(ConfigError, match='"16896M"'):
        parse_memory("16.5G", fractions=False)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[
            ("90s", 90),
            ("30m", 1800),
            ("24H", 86400),
            ("2d", 172800),
            ("1h30m", 5400),
            ("1h 30m", 5400),
            ("1.5h", 5400),
        ],
        *[("0.1s", 1), ("0:00:29", 29), ("12:00:00", 43200), ("100:00:00", 360000), ("1-06:00:00", 108000)],
        (timedelta(minutes=2, microseconds=1), 121),
    ],
)
def test_walltime(text, seconds):
    assert parse_walltime(text) == seconds


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        *[("1500", '"1500s".*"1500m"'), (1500, '"1500s"'), ("10:30", '"10h30m" or "10m30s"'), ("0s", '"30m"')],
        *[("", "90s"), ("30m1h", "90s"), ("1:60:00", "90s"), ("-5m", "90s"), ("2 weeks", "90s")],
    ],
)
def test_refused_walltime_comes_with_a_spelling(text, advice):
    with pytest.raises(ConfigError, match=advice):
        parse_walltime(text)


@given(st.integers(1, 10**9), st.integers(0, 3), st.sampled_from(list(KIB_PER_UNIT)), st.booleans())
def test_memory_is_the_least_whole_mib_that_suffices(digits, places, unit, is_lower):
    number = f"{digits // 10**places}.{digits % 10**places:0{places}}" if places else str(digits)
    mib = parse_memory(number + (unit.lower() if is_lower else unit))
    assert (mib - 1) * 1024 < Fraction(digits, 10**places) * KIB_PER_UNIT[unit] <= mib * 1024


@given(st.integers(1, 10**12))
def test_memory_round_trip(mib):
    assert parse_memory(format_memory(mib), fractions=False) == mib


@given(st.integers(1, 10**9))
def test_every_spelling_of_a_time_agrees(seconds):
    with_days = f"{seconds // 86400}-{format_clock(seconds % 86400)}"
    spellings = [f"{seconds}s", format_walltime(seconds), format_clock(seconds), with_days, timedelta(seconds=seconds)]
    assert {parse_walltime(spelling) for spelling in spellings} == {seconds}


@pytest.mark.parametrize("parse", [parse_memory, lambda text: parse_memory(text, fractions=False), parse_walltime])
@given(text=st.text("0123456789.:- kmgtbihsdKMGB", max_size=9) | st.text(max_size=6))
def test_any_text_is_a_positive_amount_or_is_refused_with_spellings_that_work(parse, text):
    try:
        assert parse(text) > 0
    except ConfigError as error:
        advised = re.findall(r'"([^"]*)"', str(error).rpartition(": use ")[2])
        assert advised
        assert all(parse(spelling) != 0 for spelling in advised)


@pytest.mark.parametrize("text", ["0", "0:00", "00.0"])
def test_a_time_of_zero_is_not_told_to_add_a_unit(text):
    with pytest.raises(ConfigError, match="no time at all"):
        parse_walltime(text)
