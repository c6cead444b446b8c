"""`--near-dedup`: the stage, the comparing of signatures, and the report."""
