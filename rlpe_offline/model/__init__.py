"""From counts to values: smoothing, policies, intervals, and the tables of a result.

`result` is the way in. `estimate` has the steps of the method, in order.
"""
