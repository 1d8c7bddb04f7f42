import polars as pl
import pytest

import rlpe_offline as rlpe

VISITS = pl.DataFrame(
    [
        (1, 0, "home", "phone"),
        (1, 2, "purchase", "phone"),
        (1, 3, "home", "phone"),
        (2, 0, "home", "desk"),
        (2, 1, "cart", "desk"),
        (2, 5, "purchase", "desk"),
        (3, 0, "home", "desk"),
    ],
    ["episode", "step", "event", "device"],
    orient="row",
)
PARTS = {"state": ["event", "device"], "finished": True}
BOTH = ["purchase|phone", "purchase|desk"]


@pytest.mark.parametrize("history", [1, 2])
def test_a_part_names_every_state_that_has_it(history):
    options = PARTS | {"history": history}
    by_part = rlpe.evaluate(VISITS, terminal="event=purchase", reward_for=["event=purchase=1"], **options)
    whole = rlpe.evaluate(VISITS, terminal=BOTH, reward_for=dict.fromkeys(BOTH, 1), **options)
    assert by_part.start_value == pytest.approx(2 / 3)
    assert by_part.values.equals(whole.values)
    assert by_part.summary["notes"] == whole.summary["notes"]


def test_rewards_that_name_one_state_add_up_and_so_does_its_bound():
    rewards = {"event=purchase": 1, "device=desk": 10, "device=phone": 100}
    result = rlpe.evaluate(VISITS, terminal=["event=purchase", "device=phone"], reward_for=rewards, **PARTS)
    assert result.start_value == pytest.approx((0 + 21 + 0) / 3)
    steps = {"episode": [1, 1, 2, 2], "event": ["home", "purchase", "home", "home"]}
    log = pl.DataFrame(steps | {"device": ["phone", "phone", "phone", "desk"]})
    rewards = {"event=purchase": 1, "device=desk": 1}
    result = rlpe.evaluate(log, terminal=list(rewards), reward_for=rewards, **PARTS)
    assert result.uncertainty.bounds.proven == (0, 2)


def test_a_rate_goes_by_a_part_that_an_alias_names():
    state = ["event", "device = 'desk' AS seated"]
    result = rlpe.evaluate(VISITS, state=state, reward_rate=["seated=true=3"])
    assert result.start_value == pytest.approx(3 * 5 / 3)
    assert "seated" in result.values.columns


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terminal": "event=purchse"}, "Did you mean 'purchase'"),
        ({"terminal": "page=purchase"}, "name one, as in 'event=cart'"),
        ({"terminal": "step=1", "state": ["event", "step"], "edges": {"step": [1]}}, "binned"),
        ({"terminal": "event=home", "state": ["upper_on_phones AS event", "device"]}, "differs only in case"),
    ],
)
def test_a_slip_in_naming_a_part_is_refused(options, message):
    upper = pl.when(device="phone").then(pl.col("event").str.to_uppercase()).otherwise("event")
    with pytest.raises(rlpe.DataError, match=message):
        rlpe.evaluate(VISITS.with_columns(upper_on_phones=upper), step_reward=1, **PARTS | options)
