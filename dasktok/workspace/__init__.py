"""`P.shards/`, a run's work folder: its names, the plan, the lease, and publishing under a journal."""

from dasktok.workspace.folder import Workspace, load_sealed, new_id, sealed
from dasktok.workspace.plan import Description, Identity, Plan

__all__ = ["Description", "Identity", "Plan", "Workspace", "load_sealed", "new_id", "sealed"]
