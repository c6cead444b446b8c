"""`dasktok info A B C`: each dataset's share of a training run, and the lines that tell a trainer so."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dasktok.core.markup import render
from dasktok.core.units import counted, readable_count
from dasktok.dataset.dataset import Dataset
from dasktok.dataset.locate import Location, agree
from dasktok.dataset.trainer_lines import trainer_lines
from dasktok.errors import DatasetError, UsageError
from dasktok.options.option import whole_count
from dasktok.options.spelling import comments_for_python, for_python


@dataclass(frozen=True)
class Component:
    dataset: str
    documents: int
    tokens: int
    share: float  # of the tokens trained on
    epochs: float | None  # how often it is seen within `train_tokens`


@dataclass(frozen=True)
class Blend:
    """The fields are the keys of `--json`."""

    datasets: list[Component]
    format: str
    tokens: int
    train_tokens: int | None
    trainer_config: str
    warnings: list[str]
    trainers: dict[str, str]  # each trainer's complete lines

    @property
    def _title(self) -> str:
        budget = f", trained on for {readable_count(self.train_tokens)}" if self.train_tokens else ""
        return f"Blend of {counted(len(self.datasets), 'dataset')}: {readable_count(self.tokens)} tokens{budget}"

    def _bars(self) -> list[tuple[str, float, str]]:
        def figure(each: Component) -> str:
            epochs = "" if each.epochs is None else f", {each.epochs:,.2f} epochs"
            return f"{each.share:6.1%}  {readable_count(each.tokens)} tokens{epochs}"

        return [(each.dataset, each.share, figure(each)) for each in self.datasets]

    def __str__(self) -> str:
        width = max(len(each.dataset) for each in self.datasets)
        rows = [f"  {name:<{width}}  {figure}" for name, _, figure in self._bars()]
        warnings = [f"Warning: {text}" for text in self.warnings]
        trainers = [f"\n# For {trainer}:\n{lines}" for trainer, lines in self.trainers.items()]
        return "\n".join([self._title, *rows, *warnings, *trainers])

    def _repr_html_(self) -> str:
        trainers = ((f"For {name}", comments_for_python(lines)) for name, lines in self.trainers.items())
        facts = [("Shares", self._bars()), *trainers, *(("Warning", for_python(text)) for text in self.warnings)]
        return render("facts.html", title=self._title, facts=facts)


def blend(parts: Sequence[Location], weights: Sequence[Any] | None, train_tokens: int | str | None) -> Blend:
    budget, first = _budget(train_tokens), parts[0]
    datasets = [Dataset(part) for part in parts]
    for part, data in zip(parts, datasets, strict=True):
        if not data.tokens:
            raise DatasetError(f"{part.prefix} has no token. Leave it out.")
        if part.format.name != first.format.name or not (first.format.states_width or data.dtype == datasets[0].dtype):
            raise DatasetError(
                f"{first.prefix} is {first.format.name} ({datasets[0].dtype}) and {part.prefix} is {part.format.name} "
                f"({data.dtype}), which no trainer reads together. Convert one with `dasktok merge --format`."
            )
        if part.masked != first.masked or bool(part.pack_length) != bool(first.pack_length):
            raise DatasetError(
                f"Only one of {first.prefix} and {part.prefix} has a mask, or packs, so no trainer reads them "
                "together. Join them with `dasktok merge`."
            )
    warnings = agree(parts, None).warnings
    _check_sides(parts)
    _check_separators(parts)
    amounts = [data.tokens for data in datasets] if weights is None else _weights(weights, len(parts))
    components, portions = [], []
    for part, data, amount in zip(parts, datasets, amounts, strict=True):
        share = amount / sum(amounts)
        epochs = budget * share / data.tokens if budget else None
        components.append(Component(part.prefix, len(data), data.tokens, share, epochs))
        portions.append(replace(part.portion(data.tokens), share=None if weights is None else share, epochs=epochs))
    trainers, config = trainer_lines(parts, portions, datasets[0].dtype)
    tokens = sum(data.tokens for data in datasets)
    return Blend(components, first.format.name, tokens, budget, config, warnings, trainers)


def _check_sides(parts: Sequence[Location]) -> None:
    """Refuse a blend unless its datasets were split alike. Only then does a text fall on the same side in each."""
    first = parts[0]
    for part in parts[1:]:
        if _side(part) != _side(first):
            raise DatasetError(
                f"{first.prefix} is {_side(first)} and {part.prefix} is {_side(part)}, so a text that is held out of "
                "one could be trained on in the other. Join them with `dasktok merge`, which compares their documents."
            )


def _side(part: Location) -> str:
    column, split = next(iter(part.parts()), (None, None))
    if not (split and (manifest := part.manifest)):
        return "without a validation side"
    share = manifest.split_share(column or "")
    rule = f"--validation {share}" if share else f"the split of {part.prefix} alone"
    return f"the {'held-out' if split == 'valid' else 'training'} side of {rule}"


def _check_separators(parts: Sequence[Location]) -> None:
    """Refuse a blend of datasets with different end tokens.

    A trainer is told one end token, by which it finds where the documents of plain text end.
    """
    ends = {part.recipe.eod_id: part.prefix for part in parts if part.recipe and not part.masked}
    if len(ends) > 1:
        (one, here), (other, there), *_ = (
            ("no end token" if end is None else f"the id {end}", at) for end, at in ends.items()
        )
        raise DatasetError(
            f"The documents of {here} end with {one} and those of {there} with {other}, and a trainer takes one end "
            "token. Tokenize them with the same --append-eod and --eod-token."
        )


def _budget(train_tokens: int | str | None) -> int | None:
    try:
        return None if train_tokens is None else whole_count(train_tokens)
    except (ValueError, OverflowError) as error:
        raise UsageError(f"--train-tokens cannot be {train_tokens!r}: {error}.") from None


def _weights(given: Sequence[Any], count: int) -> Sequence[float]:
    try:
        weights = [float(each) for each in given]
    except (TypeError, ValueError):
        weights = []
    if len(weights) != count or not all(weight > 0 for weight in weights) or not math.isfinite(sum(weights)):
        raise UsageError(f"--weights needs a number above 0 for each dataset, {count} in all. They need not sum to 1.")
    return weights
