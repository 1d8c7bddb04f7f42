import numpy as np
import pytest

import rlpe_offline as rlpe


def test_a_result_is_not_saved_into_a_store(tmp_path):
    rlpe.ingest("sample:lecture", tmp_path / "store")
    with pytest.raises(rlpe.DataError, match="is a store"):
        rlpe.evaluate("sample:lecture").save(tmp_path / "store")


@pytest.mark.parametrize("start", [np.array([1, 2]), object()])
def test_a_start_of_any_type_that_is_no_state_is_refused(start):
    with pytest.raises(rlpe.RlpeError, match="--start"):
        rlpe.evaluate("sample:lecture", start=start)
