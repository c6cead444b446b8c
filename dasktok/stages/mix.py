"""`merge --weights`: draws a quota of tokens from each dataset, and shuffles what is drawn."""

import collections
import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar, Self

import numpy as np

from dasktok.core.arrays import running_total
from dasktok.core.ledger import Changes
from dasktok.errors import UsageError
from dasktok.formats.manifest import Provenance
from dasktok.options import Job, MixOptions
from dasktok.stages.base import Runtime, changed_pairs, files_of_pairs, subfolder
from dasktok.stages.draw import Draw, DrawOrder, Keying
from dasktok.stages.dropping import SourceRows
from dasktok.stages.lengths import Limits
from dasktok.stages.shards import Documents, PlacedShard, ShardSet, Stored, fields, numbered_through, pairs, size_of
from dasktok.stages.shuffle import Shuffle
from dasktok.stores import Piece

MOST_TRIED = 20_000


def quotas(mix: MixOptions, names: Sequence[str], sizes: Sequence[int], used: Sequence[int]) -> list[int]:
    """Return the tokens to draw from each dataset, from its training tokens and those that `--after` has used."""
    limits = mix.max_epochs if mix.max_epochs[1:] else (mix.max_epochs or ("1",)) * len(names)
    most = [max(0, int(Fraction(own) * size) - taken) for own, size, taken in zip(limits, sizes, used, strict=True)]
    shares = [Fraction(each) for each in mix.weights or (most if any(used) and any(most) else sizes)]
    unit = math.lcm(*(share.denominator for share in shares))
    weights = [int(share * unit) for share in shares]
    if lacking := [name for name, weight, size in zip(names, weights, sizes, strict=True) if weight and not size]:
        raise UsageError(f"{lacking[0]} has no token left to train on. Leave it out, or give it the weight 0.")
    if spent := [at for at, weight in enumerate(weights) if weight and used[at] and not most[at]]:
        raise UsageError(
            f"The mixes of --after have used {names[spent[0]]} for {used[spent[0]] / sizes[spent[0]]:.2f} epochs, and "
            f"--max-epochs {limits[spent[0]]} counts them too. Raise it, or give that dataset the weight 0."
        )
    wanted = _apportioned(mix.train_tokens or max(1, _largest_budget(weights, most)), weights)
    for name, quota, size, taken, allowed in zip(names, wanted, sizes, used, most, strict=True):
        if quota > allowed:
            needed = max(
                Fraction(own + before, whole) for own, before, whole in zip(wanted, used, sizes, strict=True) if own
            )
            earlier = f", of which the mixes of --after have used {taken:,}" if taken else ""
            raise UsageError(
                f"--train-tokens {sum(wanted):,} needs {quota:,} tokens of {name}, which has {size:,}{earlier}. With "
                f"these weights and --max-epochs {' '.join(mix.max_epochs) or 1}, the largest that fits is "
                f"--train-tokens {_largest_budget(weights, most)}. Or allow repeats with --max-epochs "
                f"{math.ceil(100 * needed) / 100:.2f}."
            )
    return wanted


def draws_of(mix: MixOptions, names: Sequence[str], orders: Sequence[DrawOrder]) -> list[Draw]:
    wanted = quotas(mix, names, [order.size.tokens for order in orders], [order.used for order in orders])
    return list(map(DrawOrder.draw, orders, wanted))


def _apportioned(budget: int, weights: Sequence[int]) -> list[int]:
    """Divide the budget by the largest remainder method. A tie goes to the earlier weight."""
    total = sum(weights)
    floors, remainders = zip(*(divmod(budget * weight, total) for weight in weights), strict=True)
    raised = set(sorted(range(len(weights)), key=lambda at: -remainders[at])[: budget - sum(floors)])
    return [floor + (at in raised) for at, floor in enumerate(floors)]


def _largest_budget(weights: Sequence[int], most: Sequence[int]) -> int:
    """Find the largest budget that fits. Rounding can let one fit though a smaller one does not, so search downward."""
    total, limits = sum(weights), [(weight, own) for weight, own in zip(weights, most, strict=True) if weight]
    sure = min(own * total // weight for weight, own in limits)
    possible = min((own + 1) * total // weight for weight, own in limits)
    budgets = range(min(possible, sure + MOST_TRIED), sure, -1)
    return next((budget for budget in budgets if all(map(int.__le__, _apportioned(budget, weights), most))), sure)


@dataclass(frozen=True)
class Mix:
    """Draws, then splits long documents so that a text's pieces are drawn together, and then shuffles."""

    name: ClassVar[str] = "mix"
    version: ClassVar[int] = 1
    mix: MixOptions
    seed: int
    names: tuple[str, ...]
    split_at: int | None

    @classmethod
    def of(cls, job: Job) -> Self | None:
        if not (job.datasets and job.mix.is_asked):
            return None
        names, limits = tuple(name.rpartition("/")[2] for name in job.datasets.names), Limits.of(job.lengths)
        return cls(job.mix, job.selection.seed, names, limits.most if limits and limits.splits else None)

    @property
    def options(self) -> Mapping[str, Any]:
        """In the shape that the fingerprints of stored mixes have. `Load` covers the places of `--after`."""
        mix = {"weights": self.mix.weights, "train_tokens": self.mix.train_tokens}
        return {
            "mix": mix | {"max_epochs": " ".join(self.mix.max_epochs) or None},
            "seed": self.seed,
            "names": self.names,
        }

    def run(self, shards: ShardSet, runtime: Runtime) -> tuple[ShardSet, Changes]:
        folder = subfolder(runtime.folder(self, shards), [start.place for start in shards.provenance.draws])
        sides = [self._training(own, subfolder(folder, at), runtime) for at, own in enumerate(shards.by_source())]
        draws: Sequence[Draw] = shards.draws or self._draws(sides, shards.provenance, folder, runtime)
        copies, changes = list[PlacedShard](), Changes()
        for at, (own, draw) in enumerate(zip(sides, draws, strict=True)):
            if shards.draws and not draw.epochs:  # loading has left out the rest
                copies += own
                continue
            copies += own * draw.epochs + self._part_of_epoch(draw, own, subfolder(folder, ("part", at)), runtime)
            more = (draw.epochs - 1) * draw.size.documents + draw.documents
            changes += Changes(added={"repeats": more}) if more > 0 else Changes({"mix": -more})
        chosen = [*copies, *(placed for placed in shards.shards if placed.shard.held_out)]
        if self.split_at:
            work = [(Limits(None, self.split_at, "split").apply, [placed]) for placed in chosen]
            chosen, pieces = changed_pairs("cut", work, subfolder(folder, self.split_at), runtime)
            changes += pieces
        listed, total = numbered_through([placed for placed in chosen if not placed.shard.held_out])
        mixed, _ = Shuffle(self.seed).run(dataclasses.replace(shards, shards=listed, numbered=total), runtime)
        provenance = _with_draws(shards.provenance, draws, dataclasses.replace(shards, shards=listed).by_source())
        joined = [*mixed.shards, *(placed for placed in chosen if placed.shard.held_out)]
        return dataclasses.replace(
            mixed, shards=joined, provenance=_with_inputs(provenance, chosen, folder, runtime)
        ), changes

    def _training(self, source: Sequence[PlacedShard], folder: str, runtime: Runtime) -> list[PlacedShard]:
        """Return a source's training shards, each numbered from 0. Half of a pair has gaps, so it is rewritten."""
        own = [pair for pair in pairs(source) if not pair[0].shard.held_out]
        work = [(_unchanged, pair[:1]) for pair in own if pair[1:]]
        rewritten = iter(changed_pairs(self.name, work, folder, runtime)[0] if work else ())
        return [next(rewritten) if pair[1:] else pair[0] for pair in own]

    def _draws(
        self, sides: Sequence[Sequence[PlacedShard]], provenance: Provenance, folder: str, runtime: Runtime
    ) -> list[Draw]:
        def keys(at: int, keying: Keying) -> list[Piece]:
            runs = [[placed] for placed in sides[at]]
            return [
                piece for (piece,) in files_of_pairs("hash", keying, runs, subfolder(folder, ("keys", at)), runtime)
            ]

        orders = [
            DrawOrder(size_of(own), provenance.draws[at], functools.partial(keys, at), runtime)
            for at, own in enumerate(sides)
        ]
        return draws_of(self.mix, [source.dataset for source in provenance.merged], orders)

    def _part_of_epoch(
        self, draw: Draw, shards: Sequence[PlacedShard], folder: str, runtime: Runtime
    ) -> list[PlacedShard]:
        firsts = running_total([placed.shard.extents[0].documents for placed in shards]).tolist()
        work = [(functools.partial(_drawn, draw, first), [each]) for first, each in zip(firsts, shards, strict=False)]
        return changed_pairs(self.name, work, folder, runtime)[0] if draw.documents else []


def _unchanged(documents: Documents) -> tuple[Documents, Changes]:
    return documents, Changes()


def _drawn(draw: Draw, first: int, documents: Documents) -> tuple[Documents, Changes]:
    return draw.of(documents, first), Changes()


def _with_draws(provenance: Provenance, draws: Sequence[Draw], given: Sequence[Sequence[PlacedShard]]) -> Provenance:
    """Record what each dataset gave, and where its draw ended."""
    merged, ends = list(provenance.merged), list(provenance.draws)
    for at, (draw, got) in enumerate(zip(draws, map(size_of, given), strict=True)):
        epochs = got.tokens / (draw.size.tokens or 1)
        merged[at] = dataclasses.replace(
            merged[at], documents=got.documents, tokens=got.tokens, tokens_asked=draw.quota, epochs=epochs
        )
        ends[at] = dataclasses.replace(ends[at], place=draw.stop, used=draw.used, tokens=draw.size.tokens)
    return dataclasses.replace(provenance, merged=tuple(merged), draws=tuple(ends))


def _with_inputs(provenance: Provenance, chosen: Sequence[PlacedShard], folder: str, runtime: Runtime) -> Provenance:
    """Record the tokens that each input file gave. How much text they stand for is not known."""
    times, totals = collections.Counter(chosen), np.zeros((len(provenance.inputs), len(provenance.columns)), np.int64)
    sources = Stored.of(SourceRows.of(provenance.inputs), SourceRows, folder)
    counted = runtime.map("count", _tokens_by_input, [(sources, placed) for placed in times])
    for (files, tokens), count in zip(counted, times.values(), strict=True):
        totals[files] += count * tokens
    inputs = (
        dataclasses.replace(file, tokens=tuple(own))
        for file, own in zip(provenance.inputs, totals.tolist(), strict=True)
    )
    columns = (dataclasses.replace(column, text_bytes=0) for column in provenance.columns)
    return dataclasses.replace(provenance, inputs=tuple(inputs), columns=tuple(columns))


def _tokens_by_input(sources: Stored[SourceRows], placed: PlacedShard) -> tuple[np.ndarray, np.ndarray]:
    table = placed.read(with_tokens=False)
    files, places = np.unique(
        np.searchsorted(sources.loaded().starts, table[fields.ROW], "right") - 1, return_inverse=True
    )
    sums = [np.bincount(places, np.diff(table.bounds(column)[1])) for column in table.columns]
    return files, np.column_stack(sums).astype(np.int64)
