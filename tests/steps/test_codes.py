import numpy as np
import polars as pl
import pytest

from rlpe_offline.steps.codes import Runs, Vocabulary, linear_recurrence, pack, stable_order


@pytest.mark.parametrize("bits", [3, 53, 54, 55, 62])
def test_keys_sort_stably_up_to_the_last_bit(bits):
    random = np.random.default_rng(bits)
    key = random.choice([0, 1, 2 ** (bits - 1), 2**bits - 1], size=1024)
    order, ordered = stable_order(key, 2**bits)
    assert order.tolist() == sorted(range(1024), key=key.__getitem__)
    assert ordered.tolist() == sorted(key)


def test_columns_too_wide_for_one_key_still_sort_as_tuples():
    columns = np.random.default_rng(0).choice([0, 5, 2**30 - 1], size=(4, 200)).astype(np.int32)
    order, _ = stable_order(*pack((column, 2**30) for column in columns))
    assert order.tolist() == sorted(range(200), key=lambda row: tuple(columns[:, row]))


def test_numbered_labels_keep_their_spelling_and_share_codes_with_other_batches():
    vocabulary = Vocabulary(["state:0"])
    batches = [
        ["7", "10", "7"],
        ["007", "7"],
        ["7", "+7"],
        ["10", "x", None],
        ["3", "-0"],
        ["9999999", "0", "7"],
    ]
    coded = pl.concat(vocabulary.apply(pl.DataFrame({"state:0": cells})) for cells in batches).to_series()
    written = [cell for cells in batches for cell in cells]
    assert coded.to_list() == written
    assert coded.to_physical().n_unique() == len(set(written))


def test_labels_whose_hashes_share_a_slot_stay_apart():
    vocabulary, labels = Vocabulary(["state:0"]), pl.select(pl.format("page {}", pl.int_range(50_000)))
    for _ in range(2):  # among so many, some hundred pairs do
        coded = vocabulary.apply(labels.select(pl.first().alias("state:0"))).to_series()
        assert coded.to_list() == labels.to_series().to_list()


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("length", [0, 1, 2**15 + 1, 70_000])
def test_a_recurrence_of_any_length_is_what_a_loop_gives(length, backwards):
    amounts, factors = np.random.default_rng(0).random((2, length))
    expected = amounts.tolist()
    for at in reversed(range(1, length)) if backwards else range(1, length):
        own, other = (at - 1, at) if backwards else (at, at - 1)
        expected[own] += factors[at] * expected[other]
    np.testing.assert_allclose(linear_recurrence(amounts, factors, backwards=backwards), expected, rtol=1e-12)


@pytest.mark.parametrize(("first_runs", "are_joined"), [(1, False), (100, True)])
def test_runs_sum_as_single_amounts_do_though_a_code_comes_back(first_runs, are_joined):
    random = np.random.default_rng(0)
    codes = np.append(random.integers(9, size=5000).repeat(first_runs), random.integers(9, size=30_000))
    runs, amounts = Runs(codes), random.integers(-99, 99, size=len(codes))
    assert (len(runs.codes) < len(codes)) == are_joined
    assert np.bincount(runs.codes, runs.sums(amounts)).tolist() == np.bincount(codes, amounts).tolist()
