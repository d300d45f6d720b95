"""Tables of pandas' as tensors, beside tensors and in datasets."""

import decimal
import pickle

import numpy as np
import pandas as pd
import pytest
import torch

import nbdl
from nbdl.core.values import FORMS
from nbdl.utils.data import DataLoader, Dataset, WeightedRandomSampler, random_split

TABLE = pd.DataFrame(
    {
        "area": [1.5, 2.5, 4.0],
        "garden": [True, False, True],
        "rooms": pd.array([1, None, 3], dtype="Int64"),
        "floor": pd.array([2, 0, 1], dtype="Int64"),
        "town": pd.Categorical(["a", "b", "a"]),
        "sold": pd.date_range("2020", periods=3),
    },
    index=[7, 0, 2],
)


@pytest.mark.parametrize("make", [nbdl.tensor, nbdl.as_tensor, nbdl.FloatTensor])
@pytest.mark.parametrize("take", [lambda frame: frame, lambda frame: frame.to_numpy()])
def test_columns_of_several_types_give_their_numbers(make, take):
    made = make(take(TABLE[["area", "garden", "rooms"]]))
    np.testing.assert_array_equal(made, [[1.5, 1, 1], [2.5, 0, np.nan], [4, 1, 3]])


@pytest.mark.parametrize(
    ("data", "values", "dtype"),
    [
        (TABLE[["floor", "garden"]], [[2, 1], [0, 0], [1, 1]], nbdl.int64),
        (TABLE.iloc[0][["area", "garden"]], [1.5, 1], nbdl.float64),
        (pd.Series([True, False], dtype=object), [True, False], nbdl.bool),
        (pd.Series([decimal.Decimal("0.5")]), [0.5], nbdl.float64),
        (pd.Series([[1, 2], [3, 4]]), [[1, 2], [3, 4]], nbdl.int64),
        ([TABLE.area], [[1.5, 2.5, 4]], nbdl.float64),
    ],
)
def test_objects_that_are_numbers_keep_their_kind(data, values, dtype):
    made = nbdl.tensor(data)
    assert made.tolist() == values and made.dtype is dtype


@pytest.mark.parametrize(
    ("attempt", "kind", "text"),
    [
        (lambda: nbdl.tensor(TABLE), TypeError, "column 'town' holds the text 'a'"),
        (lambda: nbdl.from_numpy(TABLE.to_numpy()), TypeError, "column 4 holds the text 'a'"),
        (lambda: nbdl.tensor(TABLE.sold), TypeError, "column 'sold' holds the date 2020"),
        (lambda: nbdl.tensor(TABLE.sold.diff()), TypeError, r"\.dt\.days"),
        (lambda: nbdl.tensor(TABLE.rooms, dtype=nbdl.long), ValueError, "'rooms' has missing values"),
        (lambda: nbdl.tensor(TABLE[["area", "rooms"]], dtype=nbdl.long), ValueError, "'rooms' has missing"),
        (lambda: nbdl.from_numpy(TABLE[["area", "garden"]].to_numpy()), TypeError, "mixed types"),
        (lambda: nbdl.ones(3, requires_grad=True) - TABLE.area, TypeError, "would lose it beside a Series"),
        (lambda: nbdl.ones(3).__isub__(TABLE.area), TypeError, "expected a tensor, got Series"),
        (lambda: nbdl.nn.Embedding(2, 2)(nbdl.tensor([0, -1])), IndexError, "missing or unknown category"),
        (lambda: list(WeightedRandomSampler(TABLE.rooms, 2)), RuntimeError, "weight of sample 1 is nan"),
        (lambda: random_split(range(4), [3.2, 0.8]), TypeError, "whole numbers"),
        (lambda: list(DataLoader([TABLE.area])), TypeError, "to_numpy"),
    ],
)
def test_what_is_wrong_with_a_table_is_named(attempt, kind, text):
    with pytest.raises(kind, match=text):
        attempt()


def test_a_sparse_matrix_is_refused():
    class Matrix:
        """Like SciPy's, it can be indexed and made dense."""

        __getitem__ = toarray = None

    with pytest.raises(TypeError, match="toarray"):
        nbdl.tensor(Matrix())


def test_a_series_or_an_index_picks_by_position():
    x = nbdl.arange(10, 20)
    assert x[TABLE.index].tolist() == [17, 10, 12] and x[TABLE.floor].tolist() == [12, 10, 11]
    assert x[:3][TABLE.garden].tolist() == [10, 12]


def test_an_operator_with_a_series_gives_a_series():
    x = nbdl.tensor([1.5, 2.0, 5.0])
    pd.testing.assert_series_equal(TABLE.area - x, TABLE.area - x.numpy())
    assert (x - TABLE.area).tolist() == [0, -0.5, 1] and (x == TABLE.area).mean() == 1 / 3
    assert TABLE[TABLE.area > x.mean()].index.tolist() == [2]


def test_an_error_inside_a_library_points_to_the_call():
    with pytest.raises(RuntimeError) as caught:
        pd.Series(nbdl.ones(2, requires_grad=True))
    assert caught.value.labels[0] == "called from" and caught.value.sites[0].filename == __file__


def test_a_dataset_that_looks_rows_up_by_label_is_told_so():
    class Rows(Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, i):
            return TABLE.area[i]

    with pytest.raises(KeyError) as caught:
        list(DataLoader(Rows()))
    assert ".iloc[i]" in caught.value.__notes__[-1]


def test_batches_of_a_plain_list_come_from_the_line_of_their_loader():
    loader = DataLoader(list(np.ones((4, 2))), batch_size=2)
    with pytest.raises(RuntimeError) as caught:
        nbdl.nn.Linear(2, 1)(next(iter(loader)))
    assert "loader = DataLoader" in caught.value.sites[0].text
    assert len(pickle.loads(pickle.dumps(loader))) == 2


def test_rows_of_a_large_tensor_leave_the_cache_of_forms_alone():
    x, before = nbdl.arange(600).view(300, 2), set(FORMS)
    assert [x[i].tolist() for i in np.arange(300)] == x.tolist() and set(FORMS) <= before


def test_a_row_is_a_view_that_follows_its_base_into_the_graph():
    def gradients(library):
        x, w = library.zeros(3, 2), library.ones(2, requires_grad=True)
        first, second, number = x[0], x[1], x[1][1]
        second += 3 * w
        (first.sum() + 2 * x.sum() + number + second[0]).backward()
        return w.grad.tolist(), x.tolist()

    assert gradients(nbdl) == gradients(torch)


def test_the_names_of_columns_are_saved_and_a_table_is_told_how(tmp_path):
    names = np.array([["town", None], [np.nan, 3]], object)
    nbdl.save({"names": names}, tmp_path / "a.pt")
    loaded = nbdl.load(tmp_path / "a.pt")["names"]
    assert loaded.dtype == object and repr(loaded.tolist()) == "[['town', None], [nan, 3]]"
    with pytest.raises(TypeError, match=r"(?s)pandas' Series, found at \['means'\].*to_dict"):
        nbdl.save({"means": TABLE[["area"]].mean()}, tmp_path / "a.pt")
