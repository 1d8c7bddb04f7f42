"""The state encoder: how a row's cells become a state, and what that state is called."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline.errors import DataError, UsageError, did_you_mean
from rlpe_offline.options.groups import LogOptions, flag_name
from rlpe_offline.parsing.columns import key_columns
from rlpe_offline.parsing.labels import joined, trimmed
from rlpe_offline.parsing.numbers import NumberStyle, is_missing, numbers
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.sources.roles import column_named
from rlpe_offline.steps.codes import encode
from rlpe_offline.steps.tree import Tree, range_in_words

MOST_LEVELS = 50  # a numeric part with more values than this is no list of labels
SPAN_MARGIN = 0.1  # a number lies outside the log if it is beyond its part's span by this share of it
_QUANTILE_CELLS = 20_000_000  # past this many values, quantiles come from evenly spaced rows


@dataclass(frozen=True)
class Part:
    """One column of the state. With `edges`, its values are replaced by the numbers of their bins."""

    name: str
    edges: tuple[float, ...] | None = None
    span: tuple[float, float] | None = field(default=None, compare=False)  # its lowest and highest number

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Part":
        edges, span = (None if saved[key] is None else tuple(saved[key]) for key in ("edges", "span"))
        return cls(saved["name"], edges, span)

    def bin(self, values: pl.Series) -> pl.Series:
        """Each value's bin, from 0. A value on an edge goes up."""
        cells = values.to_numpy()
        bins = np.searchsorted(np.array(self.edges, cells.dtype), cells, side="right")
        return pl.Series(values.name, bins, pl.Int64).set(pl.Series(np.isnan(cells)), None)

    def readable(self, labels: pl.Series) -> pl.Series:
        """Its labels in words: `angle 0.02 to 0.05` for a bin."""
        if self.edges is None:
            return labels.cast(pl.String)
        cuts = next(
            written
            for digits in range(3, 18)
            if len(set(written := [f"{edge:.{digits}g}" for edge in self.edges])) == len(self.edges)
        )
        ranges = (range_in_words(*ends) for ends in pairwise([None, *cuts, None]))
        return pl.Series([f"{self.name} {text}" for text in ranges]).gather(labels.cast(pl.Int64))


@dataclass(frozen=True)
class StateEncoder:
    """Turns the cells `state:0`, `state:1` … into states. It is fitted once, and kept with the counts."""

    parts: tuple[Part, ...] = (Part("state"),)
    history: int = 1
    tree: Tree | None = None  # its leaves are the states, if they were learned; numbers then have no edges
    actions: tuple[Part, ...] = ()  # the parts of the action, if it is binned

    def to_json(self) -> dict[str, Any]:
        """The encoder as plain data."""
        return asdict(self)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "StateEncoder":
        parts, actions = (tuple(map(Part.from_json, saved[name])) for name in ("parts", "actions"))
        return cls(parts, saved["history"], saved["tree"] and Tree.from_json(saved["tree"]["nodes"]), actions)

    @classmethod
    def from_saved(cls, columns: list[str], edges: Mapping[str, Any], history: int) -> "StateEncoder":
        """Rebuild the encoder from the columns of a composite state's parts, and a summary's `edges`."""
        names = columns[-(len(columns) // history) :] or list(edges) or ["state"]
        names = [name if name in edges else name.removesuffix("_part") for name in names]
        return cls(
            tuple(Part(name, tuple(edges[name]) if name in edges else None) for name in names), history
        )

    @property
    def edges(self) -> dict[str, list[float]]:
        """The edges of each binned part, by its name."""
        binned = () if self.tree else self.parts
        return {part.name: list(part.edges) for part in binned if part.edges is not None}

    @property
    def names(self) -> list[str]:
        """What the user calls each part."""
        return [part.name for part in self.parts]

    @property
    def numeric(self) -> list[int]:
        """The positions of the parts that must be read as numbers."""
        return [position for position, part in enumerate(self.parts) if part.edges is not None]

    def observe(self, rows: pl.DataFrame, role: str = "state") -> pl.DataFrame:
        """The cells of each row's state, or of its `next_state`, as the columns `state:0` …"""
        return pl.DataFrame([rows[f"{role}:{n}"].alias(f"state:{n}") for n in range(len(self.parts))])

    def encode(self, rows: pl.DataFrame, role: str = "state") -> pl.DataFrame:
        """The parts of each row's state, or of its `next_state`, as the columns `state:0` …"""
        columns = self.observe(rows, role)
        if self.tree:
            is_empty = columns.fill_nan(None).select(pl.all_horizontal(pl.all().is_null())).to_series()
            return self.tree.leaves(columns).set(is_empty, None).to_frame("state:0")
        return pl.DataFrame(
            [
                cells if part.edges is None else part.bin(cells)
                for part, cells in zip(self.parts, columns, strict=True)
            ]
        )

    def label(self, rows: pl.DataFrame) -> pl.Series:
        """The label of each row's state, as text. For rows that were not part of the log."""
        parts = self.encode(rows).fill_nan(None)
        if self.tree:
            return self.name_states(parts).to_series()
        texts = [trimmed(pl.col(part).cast(pl.String)) for part in parts.columns]
        return parts.select(joined(texts) if len(texts) > 1 else texts[0]).to_series()

    def name_states(self, states: pl.DataFrame) -> pl.DataFrame:
        """Each state's label, and for a composite state its parts under the names that the user knows."""
        if self.tree:
            rules = self.tree.rules([part.name for part in self.parts])
            return rules.gather(states.to_series()).to_frame("state")
        if states.width == 1:
            return states.select(state=pl.first())
        taken, parts = {"state", "terminal", "starts"}, {}
        for column in states.columns:
            *lag, _, position = column.split(":")
            name = "_".join([self.parts[int(position)].name, *lag])
            while name in taken:
                name += "_part"
            taken.add(name)
            parts[name] = pl.col(column)
        return states.select(state=joined(list(parts.values()))).hstack(states.select(**parts))

    def readable(self, states: pl.DataFrame) -> pl.Series:
        """The states of `Counts` as people read them: their labels, with each bin as its range."""
        if not self.edges:
            return states["state"].cast(pl.String)
        columns = states.drop("terminal", "starts", strict=False).get_columns()
        columns = columns[1:] or columns
        words = [part.readable(own) for part, own in zip(self.parts * self.history, columns, strict=True)]
        text = pl.concat_str(map(pl.lit, words), separator=", ", ignore_nulls=True)
        return pl.select(state=text).to_series()

    def having_seen(self, steps: pl.DataFrame) -> "StateEncoder":
        """The encoder with the span of each numeric part that the sampled steps show."""
        parts = list(self.parts)
        for at in self.numeric:
            cells = steps["observation"].struct[at].to_numpy()
            if len(finite := cells[np.isfinite(cells)]):
                parts[at] = replace(parts[at], span=(float(finite.min()), float(finite.max())))
        return replace(self, parts=tuple(parts))


def with_history(
    steps: pl.DataFrame, labels: pl.DataFrame, terminal: pl.Series, length: int, forgets: pl.Expr
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Replace `state` and `next_state` by codes for the last few states. Returns the steps and new labels.

    The labels have the oldest state first. The past is empty where `forgets` is true and after a gap. A
    terminal has none, since nothing follows it.
    """
    pasts = [pl.col("state")]
    for _ in range(length - 1):
        steps = steps.with_columns(
            pl.when(~forgets & pasts[-1].is_not_null()).then(pasts[-1].shift()).alias(f"lag{len(pasts)}")
        )
        pasts.append(pl.col(f"lag{len(pasts)}"))
    both = pl.concat(
        steps.select(**{str(lag): codes for lag, codes in enumerate(side)})
        for side in (pasts, [pl.col("next_state"), *pasts[:-1]])
    )
    present = both["0"]
    goes_on = ~terminal.gather(present).fill_null(True)
    codes, tuples = encode(both.with_columns(pl.when(goes_on).then(pl.exclude("0"))))
    codes = codes.set(present.is_null(), None)
    lags = [
        labels.select(pl.all().gather(column).name.prefix(f"lag{lag}:" if lag else ""))
        for lag, column in enumerate(tuples.iter_columns())
    ]
    steps = steps.drop(pl.selectors.starts_with("lag")).with_columns(
        state=codes[: steps.height], next_state=codes[steps.height :]
    )
    return steps, pl.DataFrame([part for lag in reversed(lags) for part in lag])


def present(states: pl.DataFrame) -> pl.DataFrame:
    """The parts of the state itself, without its history."""
    return states.select(key_columns(states.columns, "state"))


def needs_learning(plan: ReadPlan) -> bool:
    """Whether the first rows show a continuous part, and no option says what else to do with it."""
    if plan.options.shaping.bins is not None or _options_about_labels(plan.options):
        return False
    parts = map(fractions, plan.sample.select(key_columns(plan.columns, "state")))
    return any(part is not None and part.n_unique() > MOST_LEVELS for part in parts)


def fractions(cells: pl.Series) -> pl.Series | None:
    """The cells as numbers, if most are numbers and some are not whole."""
    if cells.dtype == pl.String and cells.head(1000).str.contains(r"\d[.,]\d|\d[eE]-").any():
        values = numbers(cells, NumberStyle(proven=frozenset(".")))
        cells = values if 2 * values.count() > cells.count() else cells
    return cells if cells.dtype.is_float() and (cells != cells.floor()).any() else None


def _options_about_labels(options: LogOptions) -> list[str]:
    """The options that need states with labels of their own, which learned ones lack."""
    given = options.given()
    return [
        name
        for name in ("edges", "history", "states", "terminal", "reward_for", "reward_rate")
        if name in given
    ]


def fit_encoder(plan: ReadPlan) -> StateEncoder:
    """Settle the state's parts and their bins. Quantile bins take a pass over the log.

    States that are to be learned get a tree of one leaf, which `counting.learning` grows.
    """
    shaping = plan.options.shaping
    names = [plan.parser.names[column] for column in key_columns(plan.columns, "state")] or ["state"]
    edges, tree = {}, None
    for name, given in shaping.edges:
        if not (found := column_named(name, names)):
            known = ", ".join(map(repr, names[:20]))
            raise DataError(
                f"--edges: the state has no part {name!r}.{did_you_mean(name, names)} It has {known}."
            )
        edges[names.index(found)] = given
    if shaping.bins:
        kept = (plan.parser.parse(raw).rows for raw in chain([plan.sample], plan.raw_batches()))
        sample = next((batch for batch in kept if batch.height), pl.DataFrame())
        unset = [part for part in range(len(names)) if sample.height and part not in edges]
        parts = [part for part in unset if _is_numeric(sample[f"state:{part}"])]
        plan = with_numeric_parts(plan, parts)
        if isinstance(shaping.bins, int):
            edges |= _quantile_edges(plan, parts, shaping.bins, alone=not edges)
        elif _are_too_fine(plan, sample, parts):
            edges, tree = dict.fromkeys(parts, ()), Tree()
    described = tuple(Part(name, edges.get(n)) for n, name in enumerate(names))
    return StateEncoder(described, shaping.history, tree)


def _are_too_fine(plan: ReadPlan, sample: pl.DataFrame, parts: list[int]) -> bool:
    """Whether --bins auto has anything to learn: some of these parts has fractions or many values."""
    columns = (numbers(sample[f"state:{part}"], plan.parser.numbers) for part in parts)
    if not any(fractions(cells) is not None or cells.n_unique() > MOST_LEVELS for cells in columns):
        return False
    if named := _options_about_labels(plan.options):
        raise UsageError(
            f"Learned states have no labels beforehand, so --bins auto does not go with "
            f"{flag_name(named[0])}. Leave that out, or pass --bins N."
        )
    return True


def with_numeric_parts(plan: ReadPlan, parts: list[int]) -> ReadPlan:
    """The plan with these parts of the state, and of the next state, read as numbers."""
    columns = [f"state:{part}" for part in parts]
    columns += [f"next_{column}" for column in columns if f"next_{column}" in plan.columns]
    return replace(plan, parser=replace(plan.parser, numeric_parts=tuple(columns)))


def _is_numeric(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype.is_numeric()
    filled = cells.filter(~is_missing(cells))
    values = numbers(filled, NumberStyle(proven=frozenset(".")))
    # A few words among fractions are bad cells. Among a few whole numbers they are labels too.
    needs_bins = (values != values.floor()).any() or values.n_unique() > MOST_LEVELS
    return 2 * values.count() > len(filled) if needs_bins else not values.has_nulls()


def _quantile_edges(
    plan: ReadPlan, parts: list[int], bins: int, *, alone: bool
) -> dict[int, tuple[float, ...]]:
    """Find the edges of the parts with fractions or, if there is none, of whole numbers with many levels."""
    if not parts:
        return {}
    kept = spaced_rows(plan, lambda rows: rows.select(f"state:{part}" for part in parts))
    columns = (cells.filter(cells.is_finite()) for cells in kept)
    values = dict(zip(parts, columns, strict=True))
    continuous = [part for part, cells in values.items() if (cells != cells.floor()).any()]
    if not continuous and alone:
        continuous = [part for part, cells in values.items() if cells.n_unique() > max(bins, MOST_LEVELS)]
    return {part: quantile_edges(values[part], bins) for part in continuous}


def spaced_rows(plan: ReadPlan, pick: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
    """Some columns of the whole log or, if it is long, of evenly spaced rows."""
    kept, stride = [], 1
    for raw in plan.raw_batches():
        kept.append(pick(plan.parser.parse(raw).rows.gather_every(stride)))
        if sum(piece.height * piece.width for piece in kept) > _QUANTILE_CELLS:
            kept, stride = [pl.concat(kept, how="diagonal").gather_every(2)], 2 * stride
    return pl.concat(kept, how="diagonal")


def quantile_edges(cells: pl.Series, bins: int) -> tuple[float, ...]:
    """The edges that part the finite numbers into bins of about one size."""
    finite, shares = cells.filter(cells.is_finite()).to_numpy(), np.arange(1, bins) / bins
    return tuple(np.unique(np.quantile(finite, shares)).tolist()) if len(finite) else ()
