"""What the product has to say about a log or a result: sentences that a program can tell apart by kind."""

from collections.abc import Iterable
from typing import Literal, Self

Kind = Literal[
    # Reading a log
    "reading",  # how its files and columns were understood
    "endings",  # how its episodes end
    "rewards",  # how its rewards were read
    "problem",  # why `evaluate` would stop
    # Any result
    "policy",  # how a policy table was applied
    "loops",  # states from which no episode ends
    "correction",  # whether the values were corrected by the logged returns
    "intervals",  # what the intervals leave out
    "coverage",  # starved or unseen states and actions
    "sample",  # a figure rests on part of the log
    "skipped",  # what could not be worked out, and why
    "note",  # any sentence that was saved without its kind
    # check
    "verdict",
    "remedy",
    "markov",
    "monte_carlo",
    "history",
    "drift",
    "learning_curve",
    "off_policy",
    # compare
    "start_difference",
    "state_differences",
    "segments",
    "what_if",
    # improve
    "gain",
    "changes",
    "hindsight",  # a policy that was chosen on a log is overrated by it; also in check and compare
    "causes",  # what must be true for the actions to cause the gain
    # explain
    "value",
    "actions",
    "successors",
    "removal_effects",
    "spread",
    "levers",
    # credit
    "credit",
    # forecast
    "forecast",
]


class Finding(str):
    """A sentence for the reader, with a `kind` for programs. It prints, joins and compares as its text."""

    _kind: Kind

    def __new__(cls, kind: Kind, text: str) -> Self:
        finding = super().__new__(cls, text)
        finding._kind = kind
        return finding

    def __reduce__(self) -> tuple[type[Self], tuple[Kind, str]]:
        return type(self), (self.kind, self.text)

    @property
    def kind(self) -> Kind:
        return self._kind

    @property
    def text(self) -> str:
        """The sentence as a plain string."""
        return str(self)


def of_kind(findings: Iterable[Finding], *kinds: Kind) -> list[Finding]:
    """The findings that are of one of these kinds, in their order."""
    return [finding for finding in findings if finding.kind in kinds]
