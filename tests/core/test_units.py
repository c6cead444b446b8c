import pytest

from dasktok.core.units import parse_size, readable_count, readable_size


@pytest.mark.parametrize(
    ("value", "size", "count"),
    [
        (0, "0 B", "0"),
        (16, "16 B", "16"),
        (999.6, "1.00 kB", "1,000"),
        (9_996, "10.0 kB", "9,996"),
        (999_999, "1.00 MB", "999,999"),
        (31_740_000, "31.7 MB", "31.7M"),
        (99_960_000, "100 MB", "100M"),
        (999_600_000, "1.00 GB", "1.00B"),
        (15e12, "15.0 TB", "15.0T"),
    ],
)
def test_sizes_and_counts_have_three_digits_even_where_they_round_up(value, size, count):
    assert (readable_size(value), readable_count(value)) == (size, count)


def test_a_decimal_size_is_read_exactly():
    assert [parse_size(text) for text in ("2.01kB", "1.005 MB", "1.5GiB")] == [2010, 1_005_000, 3 << 29]
