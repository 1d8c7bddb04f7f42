import numpy as np
import pytest

from rlpe_offline.steps.codes import pack, stable_order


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
