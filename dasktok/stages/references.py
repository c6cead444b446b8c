"""Finished datasets whose documents are compared by their ids, and whether equal texts have equal ids in them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from dasktok.dataset.locate import locate
from dasktok.errors import DatasetError, UsageError
from dasktok.formats.output import OutputSpec
from dasktok.stages.base import FirstStage
from dasktok.stages.lengths import truncation_of
from dasktok.stages.load.survey import Member, Survey, survey
from dasktok.stages.tokenize.stage import Tokenize
from dasktok.stores import redacted
from dasktok.tokenizers import Recipe
from dasktok.tokenizers.backend import encode_alike


@dataclass(frozen=True)
class TokenizationRules:
    """What decided a dataset's documents, besides its texts and its tokenizer."""

    name: str
    rules: tuple[str, ...] | None  # None if they are not recorded
    has_pieces: bool = False
    is_truncated: bool = False
    most: int | None = None  # the length at which its options truncate

    @classmethod
    def of_job(cls, first: FirstStage) -> Self:
        assert isinstance(first, Tokenize)
        chat, splitter = first.prepared.chat, first.prepared.steps.splitter
        return cls("this job", _rules(first.tokenizer[0], str(splitter or ""), chat.fingerprint if chat else None))

    @classmethod
    def of(cls, member: Member) -> Self:
        if not (manifest := member.manifest):
            return cls(redacted(member.prefix), None)
        template = manifest.chat["template"] if manifest.chat else manifest.options.get("chat") and member.prefix
        rules = _rules(Recipe.from_stored(manifest.recipe), manifest.sentence_splitter, template)
        has_pieces = "pieces" in manifest.added or "remainder_tokens" in manifest.notes
        # A merge may have truncated again what its datasets had truncated at a length that is no longer known.
        is_own = not manifest.merged or "truncated" not in manifest.ledger.stages[0].changes.notes
        most = truncation_of(manifest.options) if is_own else None
        is_recorded = manifest.recipe.get("fingerprint") and manifest.one_recipe
        return cls(
            redacted(member.prefix), rules if is_recorded else None, has_pieces, "truncated" in manifest.notes, most
        )


def _rules(recipe: Recipe, splitter: str | None, template: str | None) -> tuple[str, ...]:
    rules = replace(recipe, add_special_tokens=True).rules()  # the ids that it adds are named anyway
    return tuple(
        filter(None, (rules, splitter and f"sentences by {splitter}", template and f"chat template {template[-12:]}"))
    )


def check_comparable(datasets: Sequence[TokenizationRules], most: int | None, purpose: str) -> None:
    """Refuse datasets in which the same text would be another document. Only its first `most` ids are compared."""
    first, advice = datasets[0], f"so {purpose} could not find its copies"
    shortest = most or (first.most if len({dataset.most for dataset in datasets}) == 1 else None)
    for each in datasets:
        if each.has_pieces:
            raise DatasetError(
                f"{each.name} holds pieces of texts, cut by --too-long split or --pack concat, {advice}. "
                "Tokenize it without --max-length, and cut in the last step."
            )
        if each.is_truncated and datasets[1:] and not (shortest and (each.most or 0) >= shortest):
            at = f" at {each.most:,} tokens" if each.most else ""
            raise DatasetError(f"{each.name} was truncated{at}, {advice}. Tokenize it without --max-length.")
        if each.rules != first.rules:
            unknown = "does not record one way in which its texts became ids"
            one, other = (f"has {', '.join(own.rules)}" if own.rules else unknown for own in (each, first))
            raise DatasetError(f"{each.name} {one}, and {first.name} {other}, {advice}. Tokenize both in the same way.")


def survey_reference(name: str, columns: Sequence[str]) -> Survey:
    """Survey a `--dedup-against` dataset. If it has all of the job's columns, only those are compared."""
    try:
        theirs = {column for column, _ in locate(name).parts()}
        return survey([name], None, None, columns if theirs.issuperset(columns) else ())
    except DatasetError as error:
        raise DatasetError(f"For --dedup-against: {error}") from None


def check_reference(reference: Survey, output: OutputSpec, recipe: Recipe, spec: bytes) -> None:
    """Refuse a `--dedup-against` dataset that has other columns or another tokenizer."""
    (member,), theirs = reference.members, reference.recipe
    named = f"--dedup-against {member.prefix}"
    if member.prefix == output.prefix:
        raise UsageError(f"{named} is the output itself. To add new files to it, use --dedup --append.")
    if len(member.columns) != len(output.columns):
        raise DatasetError(
            f"{named} has the columns {', '.join(member.columns)}, and this job has {', '.join(output.columns)}. "
            "Choose the same ones with --columns."
        )
    if recipe.fingerprint and theirs.fingerprint and not encode_alike(spec, reference.spec):
        raise DatasetError(
            f"{named} was made with another tokenizer: {theirs.tokenizer}, against {recipe.tokenizer}. "
            "Tokenize it again with this one."
        )
