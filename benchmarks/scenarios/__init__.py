"""A scenario is a function from the Bench to findings. To add one, write it and list it here."""

from collections.abc import Callable, Iterator

from benchmarks.bench import Bench
from benchmarks.findings import Finding
from benchmarks.scenarios import (
    bucket,
    chat,
    command,
    inputs,
    inspect,
    near,
    options,
    peers,
    reading,
    recipe,
    release,
    scale,
    tokenizers,
)

SCENARIOS: dict[str, Callable[[Bench], Iterator[Finding]]] = {
    "command": command.whole_command,
    "gigatoken": peers.against_gigatoken,
    "tokenizers": peers.against_tokenizers,
    "datatrove": peers.against_datatrove,
    "datasets": peers.against_datasets,
    "languages": peers.other_texts,
    "release": release.steady_rates,
    "first": release.first_job,
    "small": command.small_file,
    "space": command.peak_space,
    "options": options.cost_of_options,
    "near": near.cost_of_near_dedup,
    "agreement": near.agreement,
    "twins": near.growth,
    "append": options.appending,
    "recipe": recipe.many_sources,
    "chat": chat.against_trl,
    "kinds": inputs.other_kinds,
    "tiny": inputs.small_things,
    "makers": tokenizers.makers_files,
    "reading": reading.windows_and_find,
    "plan": command.forecast,
    "inspect": inspect.one_step,
    "bucket": bucket.with_latency,
    "documents": scale.many_documents,
    "partitions": scale.many_partitions,
}
