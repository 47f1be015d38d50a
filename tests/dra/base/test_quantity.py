import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra.base import quantity
from dra.base.errors import Invalid
from dra.base.quantity import BitsPerSecond, Quantity


@pytest.mark.parametrize(
    ("text", "value"),
    [("100M", 10**8), ("1.5Gi", 3 << 29), ("1e3", 1000), ("2E", 2 * 10**18), (" 7 ", 7), ("1m", 1)],
)
def test_a_quantity_means_what_it_means_to_kubernetes(text, value):
    assert quantity.parse(text) == value


@given(st.integers(0, 2**63 - 1), st.integers(0, 40), st.booleans())
def test_the_canonical_spelling_reads_back_exactly(value, shift, binary):
    value = value >> shift << shift
    assert quantity.parse(quantity.canonical(value, binary=binary)) == value


@given(st.text(alphabet="0123456789.eE+-kKMGi mb٣", max_size=12) | st.text(max_size=8))
def test_any_text_is_a_whole_amount_or_is_refused(text):
    try:
        assert 0 <= Quantity.parse(text) <= 2**63
    except Invalid as refusal:
        message = str(refusal)
        assert any(cause in message for cause in ("not a quantity", "out of range", "fraction"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [("100m", "millions are written with M"), ("-1", "out of range"), ("1e999", "not a quantity")],
)
def test_an_amount_that_is_surely_a_slip_is_refused(text, cause):
    with pytest.raises(Invalid, match=cause):
        Quantity.parse(text)


def test_people_see_a_rounded_amount():
    assert quantity.rounded(8188 << 20, binary=True) == "7.99Gi"
    assert quantity.rounded(8188 << 20, binary=True, up=True) == "8Gi"
    assert quantity.rounded(1_250_000) == "1.25M"
    assert quantity.rounded(0) == "0"
    assert quantity.rounded(10**40 - 1) == "9" * 22 + ".99E"


def test_a_unit_may_be_spelt_as_people_do_unless_that_is_ambiguous():
    assert {BitsPerSecond.parse(text) for text in ("1g", "1 Gbit", "1000mbps", "1Gb/s")} == {10**9}
    assert {Quantity.parse(text) for text in ("1gi", "1 Gi", "1024Mi")} == {1 << 30}
    with pytest.raises(Invalid, match="'1GB' is not a quantity"):
        BitsPerSecond.parse("1GB")


@given(st.integers(0, 2**63), st.booleans())
def test_what_is_shown_fits_and_what_is_said_to_be_needed_is_enough(value, binary):
    down, up = (quantity.rounded(value, binary=binary, up=up) for up in (False, True))
    assert value * 0.99 <= quantity.exact(down) <= value <= quantity.exact(up) <= value * 1.01
