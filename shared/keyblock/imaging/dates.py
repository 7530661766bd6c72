"""Parsing capture times in the formats that cameras and editors write."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time

_YEAR_FIRST = re.compile(r"(\d{4})(?:\D{1,3}(\d\d?)\D{1,3}(\d\d?)(?!\d)|(\d\d)(\d\d))(.*)")
# A sign after the date starts a UTC offset, unless three fields follow.
_TIME = re.compile(
    r"(?![+-]\d\d:?\d\d$)\D*(?:(\d\d?)\D{1,2}(\d\d?)(?:[^\d+]{1,2}(?<! -)(\d\d?)(?![\d:]))?|(\d\d)(\d\d)(\d\d)?)"
)
_MERIDIEM = re.compile(
    r"(?<![a-z])a\.?m\b|上午|午前|오전|(?P<pm>(?<![a-z])p\.?m\b|下午|午後|오후)", re.IGNORECASE
)
_DOTTED_DATE = re.compile(r"\d\d?\.\d\d?\.\d{4}")
_COLON_DATE = re.compile(r"^(\d\d?):(\d\d?):(?=\d{4})")
# Screenshot tools write the locale's weekday, and French "mar." (Tuesday) is not March.
_WEEKDAY = re.compile(r"^[^\W\d]+\W+(?=\d\d?\W+[^\W\d]+\W+\d{4})")
# Some Android camera applications write Unix time in milliseconds or seconds.
_UNIX_TIME = re.compile(r"(1\d{9})(?:\d{3})?")


def parse_capture_time(text: str) -> str:
    """Return `YYYY-MM-DDTHH:MM:SS` in the photo's local time, or `YYYY-MM-DD` if `text` has no valid time.

    Return "" if it has no complete date, or if day and month could be swapped.
    """
    if match := _UNIX_TIME.fullmatch(text):
        return format_unix_time(int(match[1]))
    if match := _YEAR_FIRST.match(text):
        *fields, remainder = match.groups()
        try:
            day = date(*(int(field) for field in fields if field))
        except ValueError:  # A camera whose clock was never set writes zeros.
            return ""
        clock_time = _parse_time(remainder)
        return (day if clock_time is None else datetime.combine(day, clock_time)).isoformat()
    return _parse_free_form(text) if re.search(r"\d{4}", text) else ""


def format_unix_time(seconds: int) -> str:
    """Return `YYYY-MM-DDTHH:MM:SS` in UTC."""
    return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None).isoformat()


def _parse_time(text: str) -> time | None:
    if match := _TIME.match(text):
        hour, minute, second, *_ = *(int(field) for field in match.groups() if field), 0
        if meridiem := _MERIDIEM.search(text):
            hour = hour % 12 + 12 * bool(meridiem["pm"])
        with suppress(ValueError):
            # Some Android cameras count hours from 1 to 24, so 24:28 is 00:28 of the same day.
            return time(0 if hour == 24 else hour, minute, min(second, 59))
    return None


def _parse_free_form(text: str) -> str:
    """Parse RFC 1123, which the PNG specification recommends, asctime and locale formats."""
    from dateutil import parser

    text = _COLON_DATE.sub(r"\1/\2/", _WEEKDAY.sub("", text))
    # Fields that `text` lacks come from the default, and ambiguous ones follow `dayfirst`. Both then differ.
    attempts = ((datetime(2000, 1, 1, 0), True), (datetime(2004, 3, 3, 1), bool(_DOTTED_DATE.match(text))))
    first: datetime
    try:
        first, second = (
            parser.parse(text, default=default, dayfirst=is_day_first, ignoretz=True)
            for default, is_day_first in attempts
        )
    except ValueError, OverflowError:
        return ""
    if first == second:
        return first.isoformat(timespec="seconds")
    return first.date().isoformat() if first.date() == second.date() else ""
