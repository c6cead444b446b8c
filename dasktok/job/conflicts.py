"""Options that cannot go together."""

from dasktok.errors import UsageError
from dasktok.job.job import Job

ONE_COLUMN = "Length limits and --pack take one column, as several would no longer line up. Name one with --columns."


def refuse_conflicts(job: Job) -> None:
    lengths, columns = job.lengths, job.input.columns
    limited = lengths.min_length or lengths.max_length
    conflicts = {
        "--pack needs --max-length, the most tokens in a row.": lengths.pack and not lengths.max_length,
        "--min-length is above --max-length, so no document would be left.": lengths.pack != "concat"
        and (lengths.min_length or 0) > (lengths.max_length or 2**63),
        "--max-length can be 2^24 at most with --pack.": lengths.pack and (lengths.max_length or 0) > 1 << 24,
        "--append keeps the dataset's documents, and --overwrite replaces them. Give only one of the two "
        "(--no-append overrules a variable or dasktok.yaml).": job.output.append and job.output.overwrite,
        ONE_COLUMN: limited and columns[1:],
        "--count cannot go with --dedup, which has to see every document. De-duplicate first, and then take a part "
        "with `merge --train-tokens`.": job.selection.count and (job.selection.dedup or job.selection.dedup_against),
        "With --chat, --columns names the one column that has the messages.": job.chat.enabled and columns[1:],
        "A conversation is one sequence, so --chat cannot go with --split-sentences.": job.chat.enabled
        and job.text.split_sentences,
    }
    for message, applies in conflicts.items():
        if applies:
            raise UsageError(message)
