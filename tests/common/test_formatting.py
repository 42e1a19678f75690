import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankpin.common import formatting
from rankpin.jobs.report.labels import interval
from rankpin.jobs.report.statistics import Speedup


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (6.543e14, "flop/s", "654 Tflop/s"),
        (999.7e6, "B/s", "1.00 GB/s"),
        (1.5e-6, "s", "1.50 µs"),
        (4321.0, "s", "4,321 s"),
        (12345.6, "zones/µs", "12,346 zones/µs"),
        (3.2e11, "", "3.2e+11"),
        (0.0, "s", "0 s"),
        (-2.5, "", "-2.50"),
    ],
)
def test_quantities(value, unit, text):
    assert formatting.quantity(value, unit) == text


def test_an_interval_that_says_nothing_is_not_spelt_out():
    assert interval(Speedup(1.1, (0.95, 1.27))) == "−5.0% to +27.0%"
    assert interval(Speedup(1.1, (1e-9, 1e9))) == "too wide to tell"


def test_lists_end_in_a_count():
    assert formatting.listed(["a"]) == "a"
    assert formatting.listed(["a", "b", "c"]) == "a, b and c"
    assert formatting.listed(list("abcdef")) == "a, b, c and 3 more"


@given(st.text(st.characters()))
def test_any_text_becomes_printable(text):
    assert formatting.printable(text).isprintable()
    assert formatting.printable(text) == text or not text.isprintable()
