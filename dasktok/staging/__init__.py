"""Local copies of a job's remote input and tokenizer: `download` makes them, and `records` finds them for a run."""
