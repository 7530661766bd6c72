import pytest

from keyblock.tables.values import fold_text, get_day_range, parse_dates, parse_numbers


def test_text_is_equal_however_it_is_typed():
    spellings = ["King's Cross", "KING’S\xa0 CROSS.", "\uff2bing's cross"]
    assert {fold_text(text) for text in spellings} == {"king's cross"}
    assert fold_text(".") != fold_text("")


def test_indian_digit_grouping_is_parsed():
    assert list(parse_numbers(["₹1,23,456.5", "1,250"]).values.values()) == [123456.5, 1250]


def parse_all(parse, cells):
    values = parse(cells).values
    return [values.get(cell) for cell in cells]


@pytest.mark.parametrize(
    "cells",
    [
        ["2.5", "1250.75", "-1000"],
        ["2,5", "1250,75", "−1000"],
        ["2.5", "1,250.75", "-1,000"],
        ["2,5", "1.250,75", "-1.000"],
        ["2,5", "1\xa0250,75", "-1e3"],
        ["2,5", "1250.75", "-1000"],
        ["$2.50", "US$ 1,250.75", "-$1,000"],
        ["2,50 €", "1.250,75\xa0€", "-1.000 EUR"],
        ["2.5", "1250.75", "(1,000.00)"],
        ["2,5", "1250,75", "1.000,00-"],
        ["2,5 грн", "1250,75 UAH", "Rs. -1000"],
        ["£2.50", "CHF 1'250.75", "kr -1000,-"],
    ],
)
def test_numbers_are_parsed_in_any_format(cells):
    assert parse_all(parse_numbers, cells) == [2.5, 1250.75, -1000]


@pytest.mark.parametrize(
    "cells",
    [
        ["2020-03-25", "1952-01-02"],
        ["25/03/2020", "02/01/1952"],
        ["3/25/2020", "1/2/1952"],
        ["25.03.2020", "02.01.1952"],
        ["2020/03/25", "1952/01/02"],
        ["25 March 2020", "Jan 2, 1952"],
        ["2020年3月25日", "1952년 1월 2일"],
        ["20200325", "1952:01:02"],
    ],
)
def test_dates_are_parsed_in_any_format(cells):
    assert parse_all(parse_dates, cells) == ["2020-03-25", "1952-01-02"]


@pytest.mark.parametrize(
    ("cell", "expected", "day_range"),
    [
        ("1952.0", "1952", ("1952-01-01", "1952-12-31")),
        ("February 1952", "1952-02", ("1952-02-01", "1952-02-29")),
        ("03/1952", "1952-03", ("1952-03-01", "1952-03-31")),
        ("1952-03", "1952-03", ("1952-03-01", "1952-03-31")),
        ("2016:02:02 10:30:00", "2016-02-02T10:30:00", ("2016-02-02", "2016-02-02")),
        ("25.03.2020 00:05", "2020-03-25T00:05:00", ("2020-03-25", "2020-03-25")),
    ],
)
def test_a_date_keeps_its_precision(cell, expected, day_range):
    assert parse_dates([cell]).values == {cell: expected}
    assert get_day_range(expected) == day_range


@pytest.mark.parametrize(
    "cell", ["n/a", "c. 1955", "1950s", "1950-55", "1950-1955", "1955?", "(1955)", "1950-", "NaN", "inf", ""]
)
def test_an_inexact_cell_is_neither_number_nor_date_and_affects_no_other(cell):
    assert parse_numbers([cell, "1.250"]).values == {"1.250": 1.25}
    assert parse_dates([cell, "1952"]).values == {"1952": "1952"}


@pytest.mark.parametrize("cell", ["43915", "25/03/52", "1952-02-30", "0000:00:00 00:00:00", "1234.5"])
def test_other_digits_are_not_dates(cell):
    assert not parse_dates([cell]).values


@pytest.mark.parametrize(
    ("parse", "cells", "expected"),
    [
        (parse_numbers, ["1,250", "7"], "'1,250' may be 1250 or 1.25"),
        (parse_numbers, ["€1.250"], "'€1.250' may be 1.25 or 1250"),
        (parse_numbers, ["1,250", "2.5", "2,5"], "'1,250' may be 1250 or 1.25"),
        (parse_dates, ["01/02/2020"], "'01/02/2020' may be 2020-02-01 or 2020-01-02"),
        (parse_dates, ["1/2/2020", "25/3/2020", "3/25/2020"], "'1/2/2020' may be 2020-02-01 or 2020-01-02"),
    ],
)
def test_an_ambiguous_cell_has_no_value(parse, cells, expected):
    column = parse(cells)
    assert list(column.values) == cells[1:]
    assert column.describe_ambiguity(cells[0]) == expected
