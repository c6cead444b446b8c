"""What the stages of one run share, on the driver."""

from dataclasses import dataclass

import numpy as np

from dasktok.clusters import Cluster
from dasktok.formats import FORMATS, Format
from dasktok.job import Job
from dasktok.pipeline.lease import Lease
from dasktok.pipeline.prepare import Prepared
from dasktok.pipeline.workspace import Workspace
from dasktok.progress.tracker import Tracker
from dasktok.sources import Source


@dataclass(frozen=True)
class Context:
    prepared: Prepared
    lease: Lease
    cluster: Cluster
    tracker: Tracker

    @property
    def job(self) -> Job:
        return self.prepared.job

    @property
    def source(self) -> Source:
        return self.prepared.source

    @property
    def workspace(self) -> Workspace:
        return self.lease.workspace

    @property
    def format(self) -> Format:
        return FORMATS[self.job.format]

    @property
    def dtype(self) -> np.dtype:
        return self.prepared.dtype
