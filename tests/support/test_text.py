import pytest

from shallowfast._support.text import csv_text, from_cell, to_cell


def test_text_stays_text():
    for formula in ("=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "'=1"):
        assert to_cell(formula) == "'" + formula
        assert from_cell(to_cell(formula)) == formula
    assert from_cell(to_cell("a;=1;'@")) == "a;=1;'@"
    row = ["\t=1", "\x1b[2J\n", "a;=1", "-1", -0.5, None, "\udce9"]
    assert csv_text([row]) == "\\t=1,\\x1b[2J\\n,a;'=1,-1,-0.5,,\\udce9\n"


@pytest.mark.parametrize("sign", "＝＋－＠")
def test_full_width_signs_stay_text(sign):
    assert to_cell(f"{sign}A1;{sign}1") == f"'{sign}A1;'{sign}1"
    assert from_cell(to_cell(f"{sign}A1;{sign}1")) == f"{sign}A1;{sign}1"
