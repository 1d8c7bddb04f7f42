"""The functions that users call. `rlpe_offline` exports them."""
