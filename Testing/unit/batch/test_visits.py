import pytest

from UpperAirwaySegLib.batch.visits import sort_visits
from UpperAirwaySegLib.datasets.case import Case, ImageSource


def make_cases(*visits_by_subject):
    return [
        Case(identity="", name="", scan=ImageSource(""), metadata={"subject": f"s{n}"}, visit=visit)
        for n, visits in enumerate(visits_by_subject)
        for visit in visits
    ]


@pytest.mark.parametrize(
    "text",
    [
        "1|2|10",
        "v1|v2|v10",
        "ses-1|ses-02|ses-10",
        "ses-pre|ses-post",
        "before|after",
        "preop|postop 1|postop 2",
        "screening|baseline|6 weeks|3 months|12 months|2 years|final",
        "0|m3|month 12",
        "day -7|day 0|week 1|1,5 weeks",
        "baseline|follow-up",
        "baseline|12 months post baseline",
        "2023-12-31|2024-01-05|2024-10-01",
        "31.12.2023|5.1.2024|1.10.2024",
        "12/31/2023|1/5/2024|10/1/2024",
        "11/2023|03/2024",
        "2023-11|2024-03",
        "20 december 2023|5th january 2024",
        "dec 20, 2023|jan 5, 2024",
        "2023-12-31 09:00|2024-01-05t08:00:00",
        "1.5|1.75|10",
        "31-dec-23|15-jan-24",
        "dec 2023|january 2024|oct 2024",
    ],
)
def test_names_give_the_order_whatever_the_table_lists_first(text):
    expected = text.split("|")
    assert sort_visits(make_cases(expected[::-1])) == expected
    assert sort_visits(make_cases([visit.upper() for visit in expected], expected)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "sham|cpap|device",
        "3/1/2024|1/2/2024|2/3/2024",
        "v9|1 month|v3",
        "20 mai 2023|5 juin 2024|1 juillet 2024",
    ],
)
def test_otherwise_the_table_gives_the_order_despite_missing_visits(text):
    first, second, third = text.split("|")
    expected = [first, second, third]
    assert sort_visits(make_cases([first, third], expected)) == expected
    assert sort_visits(make_cases([second, third], [first, second])) == expected
