"""What happens to a batch of rows between reading and storing: in a task, in a bag and in `plan`'s sample."""

from dasktok.row_steps.lengths import Limits
from dasktok.row_steps.steps import Made, RowSteps, keeps_rows, splits_late

__all__ = ["Limits", "Made", "RowSteps", "keeps_rows", "splits_late"]
