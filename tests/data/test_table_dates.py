"""Timestamps as statistics packages, databases and programming languages write them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from dptrain.findings.about_cells import AmbiguousTimeZone
from dptrain.formats.grid import Cells
from dptrain.tables import dates


def cells(*texts):
    return Cells.of(pa.chunked_array([texts], pa.large_string()))


SAME_MOMENT = [
    "31JAN2022:10:30:00",
    "31JAN22:10:30:00.000 AM",
    "20220131T103000Z",
    "20220131 10:30:00",
    "2022-01-31 11:30:00 CET",
    "2022-01-31 12:30 CEST",
    "31.01.2022 11:30 MEZ",
    "01/31/2022 05:30:00.00 EST",
    "2022-01-31 10:30:00,000",
    "31-JAN-22 10.30.00.000000 AM",
    "31-JAN-22 04.00.00.000000000 PM +05:30",
    "31-JAN-22 11.30.00.000000 AM EUROPE/PARIS",
    "2022-01-31-10.30.00.000000",
    "Jan 31 2022 10:30:00:000AM",
    "Mon Jan 31 11:30:00 CET 2022",
    "Mon Jan 31 13:30:00 +03 2022",
    "Mon Jan 31 10:30:00 2022",
    "Mon Jan 31 11:30:00 2022 CET",
    "Mon 31 Jan 11:30:00 CET 2022",
    "Mon 31 Jan 2022 11:30:00 AM CET",
    "2022-01-31T11:30+01:00[Europe/Paris]",
    "Mon Jan 31 2022 11:30:00 GMT+0100 (Central European Standard Time)",
    "2022-01-31 18:30:00 +0800 CST",
    "2022-01-31 11:30 UTC+1",
    "31/Jan/2022:05:30:00 -0500",
    "January 31, 2022 at 10:30 a.m.",
]


def test_exported_timestamps_are_the_moment_that_they_name():
    column = cells("2022-01-31 10:30:00", *SAME_MOMENT)
    days = dates.read_dates(column)[0]
    assert [text for text, day in zip(SAME_MOMENT, days[1:], strict=True) if day != days[0]] == []
    assert not any(
        isinstance(finding, AmbiguousTimeZone) for finding in dates.assumptions(column, Path(), "t")
    )


def test_a_region_has_summer_time_and_r_leaves_midnight_out():
    days = dates.read_dates(cells("2022-07-01 00:00 Europe/Paris", "2022-07-01 CEST", "2022-06-30 22:00"))[0]
    assert days[0] == days[1] == days[2]


@pytest.mark.parametrize("text", ["2022-01-31 10:30:00 CST", "Mon Jan 31 10:30:00 CST 2022"])
def test_an_ambiguous_zone_is_noted(text):
    assert dates.assumptions(cells(text), Path(), "t") == [AmbiguousTimeZone(Path(), "t", "cst", hours=-6)]


def test_near_misses_are_not_dates():
    column = cells("2022-01-31 10:30 XYZ", "2022-01-31 10:30 Mars/Base", "30FEB2022:10:30:00", "10.30.00.1")
    assert np.isnan(dates.read_dates(column)).all()
