"""Whether datasets share a tokenizer, which joining and blending both depend on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dasktok.errors import DatasetError
from dasktok.reading.locate import Location
from dasktok.tokenizers import LoadedTokenizer, Recipe
from dasktok.tokenizers.backend import encode_alike
from dasktok.tokenizers.folder import stored_config

UNKNOWN = "Unknown Tokenizer"  # as datatrove has it


@dataclass(frozen=True)
class Agreement:
    """`recipe` is that of the first dataset that has one. Its `fingerprint` is empty if no tokenizer is known."""

    recipe: Recipe
    spec: bytes
    one_recipe: bool
    warnings: list[str]


def agree(locations: Sequence[Location], named: LoadedTokenizer | None) -> Agreement:
    known = [(each, recipe) for each in locations if (recipe := each.recipe)]
    unknown = [each for each in locations if not each.recipe]
    warnings = _unchecked(unknown, trusted=bool(named)) if unknown and (locations[1:] or named) else []
    if not known:
        name = next(filter(None, map(_name, unknown)), UNKNOWN)
        recipe = Recipe(named.recipe.tokenizer, named.recipe.fingerprint, named.recipe.vocab_size) if named else None
        return Agreement(recipe or Recipe(name, "", 0), named.spec if named else b"", False, warnings)
    first, recipe = known[0]
    spec, one_recipe = first.tokenizer_spec(), not unknown
    if named and not encode_alike(spec, named.spec):
        raise DatasetError(f"{first.prefix} was made with {recipe.tokenizer}, and --tokenizer names a different one.")
    for other, own in known[1:]:
        if own.fingerprint != recipe.fingerprint and not encode_alike(spec, other.tokenizer_spec()):
            raise DatasetError(
                f"{first.prefix} and {other.prefix} have different tokenizers: {recipe.tokenizer} "
                f"({recipe.vocab_size:,} ids) and {own.tokenizer} ({own.vocab_size:,} ids). Tokenize one of them again."
            )
        one_recipe &= replace(own, tokenizer=recipe.tokenizer, fingerprint=recipe.fingerprint) == recipe
        if _rules(own) != _rules(recipe):
            warnings.append(
                f"The recipes differ. {first.prefix} has {recipe.rules()}; {other.prefix} has {own.rules()}."
            )
    return Agreement(recipe, spec, one_recipe, warnings)


def agreed_config(locations: Sequence[Location]) -> dict[str, Any]:
    """The configuration for a merge's `P.tokenizer/`: that of the first dataset of conversations, or else the first."""
    manifests = [(each.prefix, each.manifest) for each in locations if each.manifest]
    manifests.sort(key=lambda each: not each[1].options.get("chat"))
    return next(filter(None, (stored_config(*each) for each in manifests)), {})


def _rules(recipe: Recipe) -> Recipe:
    """The recipe with only those fields that change a document's ids."""
    return replace(
        recipe, tokenizer="", fingerprint="", add_special_tokens=True, drops_empty=False, separators_once=False
    )


def _name(location: Location) -> str | None:
    name = location.format.tokenizer_name(location.stems[0])
    return None if not name or name.startswith(UNKNOWN) else name


def _unchecked(locations: Sequence[Location], trusted: bool) -> list[str]:
    names = {name: each.prefix for each in locations if (name := _name(each))}
    if len(names) > 1 and not trusted:
        (one, here), (other, there), *_ = names.items()
        raise DatasetError(
            f"{here} and {there} name different tokenizers: {one} and {other}. "
            "If these are one and the same, name it with --tokenizer."
        )
    more = f" and {len(locations) - 1:,} more" if locations[1:] else ""
    return [f"The tokenizer and the separator of {locations[0].prefix}{more} are not recorded, so were not compared."]
