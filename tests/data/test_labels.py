import numpy as np
import pandas as pd
import pytest

from shallowfast._data.labels import check_class_weight, check_labels

TEXT = np.dtypes.StringDType


@pytest.mark.parametrize(
    "y",
    [
        *(["a", "b", gap] for gap in (np.nan, np.float32("nan"), None, pd.NA, pd.NaT)),
        *(np.array([0, 1, gap], object) for gap in (np.nan, None, pd.NA)),
        *(np.array(["a", "b", gap], TEXT(na_object=gap)) for gap in (np.nan, None)),
        (0, 1, np.nan),
        [["a"], ["b"], [np.nan]],
        np.ma.array([0, 1, 1], mask=[0, 0, 1]),
        pd.Series([0, 1, None], dtype="Int64"),
        pd.Series(["a", "b", None], dtype="category"),
    ],
)
def test_missing_labels_are_refused(y):
    with pytest.raises(ValueError, match=r"missing.*index 2"):
        check_labels(y, 3, "A classifier")


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (np.array(["nan", "None", "nan"], TEXT()), ["None", "nan"]),
        (["nan", "None", "nan"], ["None", "nan"]),
        ([True, False, True], [False, True]),
        (pd.Series([2**60 + 1, 2**60, 2**60 + 1], dtype="Int64"), [2**60, 2**60 + 1]),
    ],
)
def test_labels_keep_their_values(y, classes):
    assert [x.tolist() for x in check_labels(y, 3, "A classifier")] == [classes, [1, 0, 1]]


def test_numbers_among_text_are_refused():
    with pytest.raises(ValueError, match="mixed types"):
        check_labels([1, "1", "a"], 3, "A classifier")


def weights(class_weight, classes):
    return check_class_weight(class_weight, np.array(classes), np.arange(3), np.ones(3)).tolist()


def test_a_class_weight_names_one_class():
    assert weights({"0": 2}, ["0", "007", "7"]) == [2, 1, 1]
    assert weights({7: 9}, ["0", "007", "7"]) == [1, 1, 9]
    assert weights({"007": 9}, ["0", "007", "7"]) == [1, 9, 1]
    assert weights({0: 2, 1: 3, 2: 0, 3: 5}, [0, 1, 2]) == [2, 3, 0]


@pytest.mark.parametrize("bad", [{3: 1}, {0: -1}, {0: np.nan}, {0: "2"}, "even", [1, 2, 3]])
def test_bad_class_weights_are_refused(bad):
    with pytest.raises(ValueError, match="class_weight"):
        weights(bad, [0, 1, 2])
