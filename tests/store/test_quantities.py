from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acai_hpc.store.errors import UsageError
from acai_hpc.store.quantities import parse_mebibytes, parse_seconds, slurm_size, slurm_time


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("2h", 120),
        ("90m", 90),
        ("1h30m", 90),
        ("1.5H", 90),
        ("1.1h", 66),
        (" 2 hours ", 120),
        ("1 day, 2 hrs", 1560),
        ("90", 90),
        ("90:00", 90),
        ("01:30:00", 90),
        ("1-12", 2160),
        ("1-12:30", 2190),
        ("1-12:00:00", 2160),
    ],
)
def test_times_are_read_as_people_and_slurm_write_them(text, minutes):
    assert parse_seconds(text) == minutes * 60


@pytest.mark.parametrize(
    ("text", "mebibytes"),
    [("16G", 16384), ("16GB", 16384), ("16 gib", 16384), ("1.5T", 1572864), ("4000", 4000)],
)
def test_sizes_are_read_as_people_and_slurm_write_them(text, mebibytes):
    assert parse_mebibytes(text) == mebibytes


@pytest.mark.parametrize("text", ["", "soon", "2 months", "-1h", "1:2:3:4", "1,5h", "1h30"])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(UsageError, match="not a time"):
        parse_seconds(text)


def test_a_small_size_without_a_unit_is_refused_as_ambiguous():
    with pytest.raises(UsageError, match="16G or 16M"):
        parse_mebibytes("16")


@given(st.integers(0, 10**9))
def test_slurms_spelling_reads_back_the_same(number):
    assert parse_seconds(slurm_time(number)) == number
    assert parse_mebibytes(slurm_size(number)) == number


@given(st.text("0123456789.:- hmdGB,٣", max_size=30))
def test_any_text_gives_a_number_or_a_usage_error(text):
    for parse in (parse_seconds, parse_mebibytes):
        with suppress(UsageError):
            assert parse(text) >= 0
