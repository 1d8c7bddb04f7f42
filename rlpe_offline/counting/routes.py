"""Chooses how a log is read: in one pass, or by buckets. Every route gives the same counts."""

from contextlib import closing, suppress
from enum import Enum

from rlpe_offline.counting.buckets import count_by_buckets
from rlpe_offline.counting.cluster import count_on_executor
from rlpe_offline.counting.one_pass import Interleaved, count_in_one_pass
from rlpe_offline.counting.partial import PartialCounts
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.sources.tables import Scratch
from rlpe_offline.steps.codes import differs
from rlpe_offline.steps.order import are_distinct
from rlpe_offline.steps.rules import Rules


class Route(Enum):
    ONE_PASS = "one pass"
    OVERLAPPING = "one pass over episodes that overlap"
    BUCKETS = "buckets"
    EXECUTOR = "buckets on an executor"


def choose_route(plan: ReadPlan, rules: Rules) -> Route:
    """Choose by the options and by the log's first rows."""
    resources = plan.options.resources
    if rules.undelimited:  # only the rows before it tell which episode a row is in
        return Route.ONE_PASS
    if resources.executor or resources.scheduler:
        return Route.EXECUTOR
    if not rules.ids or (plan.is_small and plan.sample.height < plan.batch_rows):
        return Route.ONE_PASS
    if are_distinct(plan.sample.select(rules.ids).filter(differs(rules.ids))):
        return Route.ONE_PASS
    by_time = rules.timed and plan.parser.parse(plan.sample).rows[rules.orders[0]].is_sorted()
    return Route.OVERLAPPING if by_time else Route.BUCKETS


def count_log(plan: ReadPlan, rules: Rules) -> PartialCounts:
    """Count all the rows of a plan. If one pass meets an episode again, the log is read anew by buckets."""
    route = choose_route(plan, rules)
    if route in (Route.ONE_PASS, Route.OVERLAPPING):
        with suppress(Interleaved):
            return count_in_one_pass(plan, rules, overlapping=route is Route.OVERLAPPING)
    with closing(Scratch(plan.options.resources.scratch)) as scratch:
        return (count_on_executor if route is Route.EXECUTOR else count_by_buckets)(plan, rules, scratch)
