"""`merge --weights`: draws a quota of tokens from each dataset, and shuffles what is drawn."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from dasktok.clusters.tasks import checkpoint
from dasktok.core.arrays import running_total
from dasktok.core.ledger import Changes
from dasktok.core.order import Order
from dasktok.errors import UsageError
from dasktok.formats.manifest import Merged
from dasktok.options import Job, MixOptions
from dasktok.stages.base import Runtime, changed_pairs
from dasktok.stages.shards import Documents, PlacedShard, ShardSet, numbered_through, pairs, size_of
from dasktok.stages.shuffle import Shuffle

MOST_TRIED = 20_000
BINS = 4096
MOST_TASKS = 512  # the driver holds the bins of all
Lengths = tuple[
    int, Callable[[], NDArray[np.int64]]
]  # a number of consecutive documents, and a function that reads their lengths


def quotas(mix: MixOptions, names: Sequence[str], sizes: Sequence[int]) -> list[int]:
    """Return the tokens to draw from each dataset. `sizes` are their training tokens, and the default weights."""
    shares = [Fraction(each) for each in mix.weights or sizes]
    unit = math.lcm(*(share.denominator for share in shares))
    weights = [int(share * unit) for share in shares]
    most = [int(Fraction(mix.max_epochs or 1) * size) for size in sizes]
    if lacking := [name for name, weight, size in zip(names, weights, sizes, strict=True) if weight and not size]:
        raise UsageError(f"{lacking[0]} has no token left to train on. Leave it out, or give it the weight 0.")
    wanted = _apportioned(mix.train_tokens or max(1, _largest_budget(weights, most)), weights)
    for name, quota, size, allowed in zip(names, wanted, sizes, most, strict=True):
        if quota > allowed:
            epochs = math.ceil(100 * max(Fraction(a, b) for a, b in zip(wanted, sizes, strict=True) if b)) / 100
            raise UsageError(
                f"--train-tokens {sum(wanted):,} needs {quota:,} tokens of {name}, which has {size:,}. With these "
                f"weights and --max-epochs {mix.max_epochs or 1}, the largest that fits is --train-tokens "
                f"{_largest_budget(weights, most)}. Or allow repeats with --max-epochs {epochs:.2f}."
            )
    return wanted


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
class Draw:
    """A random sample of a dataset: the documents whose shuffled positions are below `stop`."""

    order: Order
    stop: int

    def of(self, documents: Documents, first: int) -> Documents:
        """Keep the documents that are drawn. `first` is the number of the first document in its dataset."""
        return documents.pick(np.flatnonzero(self.order.positions(first + np.arange(len(documents))) < self.stop))


def find_draw(seed: int, dataset: str, parts: Sequence[Lengths], tokens: int, runtime: Runtime) -> Draw:
    """Find the draw that reaches `tokens`. Each round sums the lengths in bins of positions, and narrows to one bin."""
    *firsts, total = running_total([count for count, _ in parts]).tolist()
    # The last part of the name alone, so that the draw is the same in any folder and store.
    order = Order(xxhash.xxh3_64_intdigest(f"{seed} {dataset.rpartition('/')[2]}".encode()), total)
    placed = [(first, lengths) for first, (_, lengths) in zip(firsts, parts, strict=True)]
    tasks = [placed[at::MOST_TASKS] for at in range(min(MOST_TASKS, len(placed)))]
    start, stop = 0, total if tokens else 0
    while stop - start > 1:
        width = -(-(stop - start) // BINS)
        sums = running_total(
            np.sum(runtime.map("draw", _binned, [(order, own, start, width) for own in tasks]), axis=0)
        )
        reached = int(np.searchsorted(sums, tokens)) - 1
        tokens, start = tokens - int(sums[reached]), start + reached * width
        stop = min(stop, start + width)
    return Draw(order, stop)


def _binned(order: Order, parts: Sequence[Lengths], start: int, width: int) -> NDArray[np.int64]:
    sums = np.zeros(BINS, np.int64)
    for first, read in parts:
        checkpoint()
        lengths = read()
        bins = (order.positions(first + np.arange(len(lengths))) - start) // width
        inside = (bins >= 0) & (bins < BINS)
        sums += np.bincount(bins[inside], lengths[inside], BINS).astype(np.int64)
    return sums


@dataclass(frozen=True)
class Mix:
    """Mixes the datasets. Where it can, `Load` has already drawn from those that give less than an epoch."""

    name: ClassVar[str] = "mix"
    version: ClassVar[int] = 1
    mix: MixOptions
    seed: int
    names: tuple[str, ...]

    @classmethod
    def of(cls, job: Job) -> Self | None:
        if not (job.datasets and job.mix.is_asked):
            return None
        return cls(job.mix, job.selection.seed, tuple(name.rpartition("/")[2] for name in job.datasets.names))

    @property
    def options(self) -> Mapping[str, Any]:
        return dataclasses.asdict(self)

    def run(self, shards: ShardSet, runtime: Runtime) -> tuple[ShardSet, Changes]:
        sources = shards.provenance.merged
        sides = [self._training(own, shards, runtime) for own in shards.by_source()]
        sizes = [shards.before_draw.get(at) or size_of(own) for at, own in enumerate(sides)]
        wanted = quotas(self.mix, [source.dataset for source in sources], [size.tokens for size in sizes])
        copies, shares, changes = list[PlacedShard](), [], Changes()
        for at, (source, own, size, quota) in enumerate(zip(sources, sides, sizes, wanted, strict=True)):
            if at not in shards.before_draw:
                epochs, rest = divmod(quota, max(1, size.tokens))
                folder = runtime.folder(self, dataclasses.replace(shards, shards=own))
                part, drawn = self._part_of_epoch(source.dataset, own, rest, folder, runtime) if rest else ([], 0)
                own, more = own * epochs + part, (epochs - 1) * size.documents + drawn
                changes += Changes(added={"repeats": more}) if more > 0 else Changes({"mix": -more})
            got = size_of(own)
            copies += own
            shares.append(
                Merged(source.dataset, source.size, got.documents, got.tokens, quota, got.tokens / (size.tokens or 1))
            )
        listed, total = numbered_through(copies)
        mixed, _ = Shuffle(self.seed).run(dataclasses.replace(shards, shards=listed, numbered=total), runtime)
        joined = [*mixed.shards, *(placed for placed in shards.shards if placed.shard.held_out)]
        provenance = dataclasses.replace(shards.provenance, merged=tuple(shares))
        return dataclasses.replace(mixed, shards=joined, provenance=provenance), changes

    def _training(self, source: Sequence[PlacedShard], shards: ShardSet, runtime: Runtime) -> list[PlacedShard]:
        """Return a source's training shards, each numbered from 0. Half of a pair has gaps, so it is rewritten."""
        own = [pair for pair in pairs(source) if not pair[0].shard.held_out]
        work = [(_unchanged, pair[:1]) for pair in own if pair[1:]]
        folder = runtime.folder(self, dataclasses.replace(shards, shards=[pair[0] for _, pair in work], numbered=-1))
        rewritten = iter(changed_pairs(self.name, work, folder, runtime)[0] if work else ())
        return [next(rewritten) if pair[1:] else pair[0] for pair in own]

    def _part_of_epoch(
        self, dataset: str, shards: Sequence[PlacedShard], tokens: int, folder: str, runtime: Runtime
    ) -> tuple[list[PlacedShard], int]:
        """Draw `tokens` from the shards. Returns the new shards, and the number of documents drawn."""
        parts = [(placed.shard.extents[0].documents, functools.partial(_lengths, placed)) for placed in shards]
        draw = find_draw(self.seed, dataset, parts, tokens, runtime)
        firsts = running_total([count for count, _ in parts]).tolist()
        work = [(functools.partial(_drawn, draw, first), [each]) for first, each in zip(firsts, shards, strict=False)]
        return changed_pairs(self.name, work, folder, runtime)[0], draw.stop


def _unchanged(documents: Documents) -> tuple[Documents, Changes]:
    return documents, Changes()


def _lengths(shard: PlacedShard) -> NDArray[np.int64]:
    table = shard.read(with_tokens=False)
    return np.sum([np.diff(table.bounds(column)[1]) for column in table.columns], axis=0)


def _drawn(draw: Draw, first: int, documents: Documents) -> tuple[Documents, Changes]:
    return draw.of(documents, first), Changes()
