"""A result in a few plain numbers and sentences."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rlpe_offline.findings import Finding, Kind
from rlpe_offline.model.correction import Corrected
from rlpe_offline.model.coverage import MOST_UNSEEN_PAIRS, pair_statuses, traffic, unseen_pair_count
from rlpe_offline.model.empirical import Flags
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.intervals import Uncertainty
from rlpe_offline.model.support import Support
from rlpe_offline.model.tables import STATUSES, state_statuses
from rlpe_offline.parsing.labels import as_typed
from rlpe_offline.sources.secrets import masked
from rlpe_offline.sources.tables import is_path
from rlpe_offline.store.result_folder import POLICY_FILE, STEPS_FILE


def summarise(corrected: Corrected) -> dict[str, Any]:
    """Make the summary that users see, as plain JSON."""
    estimate = corrected.estimate
    empirical, options = estimate.empirical, estimate.options
    uncertainty = corrected.uncertainty if estimate.has_intervals else None
    low, high = (uncertainty and corrected.start_interval) or (None, None)
    statuses = np.bincount(state_statuses(estimate)[:-1], minlength=len(STATUSES))
    provenance = empirical.counts.provenance
    account = provenance.to_json() | {"edges": empirical.counts.encoder.edges}
    support = uncertainty.support if uncertainty else Support(estimate)
    notes = [*provenance.notes, *estimate.policy.notes, *_notes(estimate, uncertainty, support)]
    summary = {
        "start_value": corrected.start_value,
        "start_low": low,
        "start_high": high,
        "start_supported": not support.start_unsupported,
        "confidence": options.confidence,
        "gamma": options.gamma,
        "discount": options.discount,
        "horizon": options.horizon,
        "steps": int(empirical.counts.steps["n"].sum()),
        "episodes": empirical.counts.episodes,
        "states": empirical.size - 1,
        "actions": empirical.counts.actions.count(),
        **dict(zip(STATUSES, statuses.tolist(), strict=True)),
        **_coverage(estimate),
        "correction": _correction(corrected),
        "beta": estimate.chain.prior.beta,
        "prior": "hub" if estimate.chain.prior.parts is None else "parts",
        "error_bound": max(estimate.chain.error_bound, estimate.unsmoothed.error_bound),
        **_still_needed(estimate, uncertainty),
        "notes": [note.text for note in notes],
        "findings": [{"kind": found.kind, "text": found.text} for found in (*provenance.assumptions, *notes)],
        "model_options": _model_options(estimate),
    }
    return summary | {name: value for name, value in account.items() if name not in summary}


def _correction(corrected: Corrected) -> dict[str, Any]:
    """Whether the values were corrected, and the gaps between them and the logged returns."""
    correction, empirical = corrected.correction, corrected.estimate.empirical
    sizes = np.abs(correction.shift) * (empirical.n > 0)
    steps, largest = empirical.weight_sum * ~empirical.terminal, int(sizes.argmax())
    return {
        "status": correction.status,
        "obstacle": correction.obstacle,
        "mean_gap": float(steps @ sizes / (steps.sum() or 1)),
        "largest_gap": float(sizes[largest]),
        "largest_gap_state": empirical.counts.states["state"][largest] if sizes[largest] else None,
    }


def _coverage(estimate: Estimate) -> dict[str, Any]:
    empirical, policy, share = estimate.empirical, estimate.policy, traffic(estimate)
    starved_pairs = pair_statuses(estimate) == STATUSES.index("starved")
    return {
        "pairs": len(empirical.pair_state),
        "starved_pairs": int(starved_pairs.sum()),
        "unseen_pairs": unseen_pair_count(estimate),
        "starved_traffic": float(share[state_statuses(estimate) == STATUSES.index("starved")].sum()),
        "unseen_traffic": float(share[empirical.unseen].sum()),
        "starved_pair_traffic": float(share @ empirical.by_state(policy.chance * starved_pairs)),
        "unseen_pair_traffic": float(share @ policy.missing),
    }


def _still_needed(estimate: Estimate, uncertainty: Uncertainty | None) -> dict[str, int | None]:
    """How much more of the same log would bring the start value's interval to --target-width."""
    counts, growth = estimate.empirical.counts, _growth(estimate, uncertainty)
    sizes = {"more_episodes": counts.episodes, "more_steps": int(counts.steps["n"].sum())}
    return {
        name: None if growth is None or size is None else math.ceil(size * growth)
        for name, size in sizes.items()
    }


def _growth(estimate: Estimate, uncertainty: Uncertainty | None) -> float | None:
    target = estimate.options.target_width
    if target is None or uncertainty is None or uncertainty.start_interval is None:
        return None
    low, high = uncertainty.start_interval
    if high - low <= target:
        return 0.0
    if uncertainty.support.start_unsupported:
        return None
    # The width shrinks with the root of the log's size, except for actions that the log never takes.
    lasting = float(uncertainty.influence.missing.sum())
    half = uncertainty.influence.half_width(estimate.options.confidence)
    return (
        max(0.0, min((half - lasting) / (target / 2 - lasting), 1e9) ** 2 - 1)
        if lasting < target / 2
        else None
    )


def _notes(estimate: Estimate, uncertainty: Uncertainty | None, support: Support) -> list[Finding]:
    """Say what the reader should know about these values and intervals."""
    empirical, options, loops = estimate.empirical, estimate.options, estimate.loops

    def named(states: Flags) -> str:
        codes = np.flatnonzero(states)
        busiest = empirical.counts.in_words(int(codes[empirical.n[codes].argmax()]))
        return f"{len(codes):,} states, such as {busiest!r}" if len(codes) > 1 else f"state {busiest!r}"

    notes: list[Finding] = []

    def note(kind: Kind, text: str) -> None:
        notes.append(Finding(kind, text))

    shown, (low, high) = ~empirical.unseen, options.value_range or (-math.inf, math.inf)
    if options.start is None and estimate.start is not None:
        over = (estimate.start > 0) & empirical.terminal & (estimate.values == 0)
        if share := float(estimate.start @ over):
            note(
                "value",
                f"{100 * share:.3g}% of the episodes start in a terminal state ({named(over)}), and count "
                "as 0 in the start value. To leave them out, name a state with --start.",
            )
    if (endless := loops.endless & shown).any():
        note(
            "loops",
            f"The return has no finite total from {named(endless)}: the log leads into a loop that pays and "
            "never ends. Discount with --gamma 0.99, or count a fixed number of steps with --horizon.",
        )
    if options.smoothing == "none" and empirical.counts.has_ages:
        note(
            "endings",
            "--smoothing none gives the plain counts, which leave out the waits that have not ended.",
        )
    if loops.leak.any():
        note(
            "loops",
            f"The log never leaves a loop through {named(loops.leak > 0)}, but has too few steps there to "
            "be sure, so the loop is taken to end in time. If it is real, use --gamma or --horizon.",
        )
    slack = estimate.chain.error_bound + 1e-9
    if (
        outside := shown
        & ~loops.endless
        & ((estimate.values < low - slack) | (estimate.values > high + slack))
    ).any():
        note("intervals", f"The value lies outside --value-range for {named(outside)}. Check the range.")
    if uncertainty and (smoothed := ~(empirical.terminal | empirical.unseen | loops.settled)).any():
        own = uncertainty.errors.own
        surprise = max((own.states * empirical.n)[smoothed].max(), (own.pairs * empirical.pair_n).max())
        if surprise <= 10 * estimate.chain.error_bound + 1e-13 * np.abs(estimate.values[smoothed]).max():
            # The start's interval also allows for where episodes start, so it may still be wide.
            lowest, highest = uncertainty.start_interval or (0.0, 0.0)
            said = (
                "Every logged step has the same return, so the intervals have no width."
                if math.isclose(lowest, highest, abs_tol=100 * slack)
                else "The logged returns from each state never vary, so the intervals may be too narrow."
            )
            note("intervals", f"{said} Name what else could happen with --value-range, such as 0:1.")
    if (beyond := support.unsupported & shown).any():
        note(
            "coverage",
            f"The log cannot tell this policy's value from {named(beyond)}: more likely than not, it comes "
            "to an action that the log lacks. Such a value is a guess. `rlpe coverage` lists the actions to "
            "log, and --value-range names what a value can be.",
        )
    if estimate.policy.uniform and unseen_pair_count(estimate) > MOST_UNSEEN_PAIRS:
        note(
            "coverage",
            f"The coverage table lists about {MOST_UNSEEN_PAIRS:,} of the pairs that the log lacks, those "
            "of the most visited states. The values and this summary account for all of them.",
        )
    if options.target_width is not None and _growth(estimate, uncertainty) is None:
        note(
            "intervals",
            "More of the same log will not reach --target-width: log the actions that it lacks."
            if uncertainty and uncertainty.start_interval
            else "--target-width needs a start value with an interval, and there is none.",
        )
    return notes


def _model_options(estimate: Estimate) -> dict[str, Any]:
    """Write the options as plain JSON. A policy from Python goes by the name of the file it is saved in."""
    options = estimate.options
    plain = {name: getattr(options, name) for name in options.names()}
    if options.start is not None:
        plain["start"] = as_typed([options.start])[0]
    if options.value_range is not None:
        plain["value_range"] = list(options.value_range)
    if options.policy is not None:
        saved_in = POLICY_FILE if estimate.policy.rows is None else STEPS_FILE
        plain["policy"] = masked(str(options.policy)) if is_path(options.policy) else saved_in
    return plain
