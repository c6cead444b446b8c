"""The Supply of `dasktok tokenize`: shards made from text. That of `dasktok merge` is in `joining`."""

import functools

from dasktok.pipeline.accounts import check_counts, history, inputs_of
from dasktok.pipeline.context import Context, Supplied
from dasktok.pipeline.estimate import check_file_size
from dasktok.pipeline.merge import skipped_content
from dasktok.pipeline.plan import Plan, make_plan
from dasktok.pipeline.prepare import Prepared
from dasktok.pipeline.shards import located_shards
from dasktok.pipeline.tokenize_stage import TokenizeStage
from dasktok.pipeline.work import Work
from dasktok.progress.events import report_seconds
from dasktok.sources import check_unchanged


class TextSupply:
    def __init__(self, prepared: Prepared) -> None:
        self._prepared, self.job, self.source, self.dtype = prepared, prepared.job, prepared.source, prepared.dtype
        self.recipe, self.spec = prepared.tokenizer.recipe, prepared.tokenizer.spec
        self.fingerprint, self.shards_fingerprint = prepared.fingerprint, prepared.shards_fingerprint

    def check_size(self) -> None:
        check_file_size(self._prepared)

    def check_unchanged(self) -> None:
        check_unchanged(self.job, self.source)

    def plan(self, workers: int) -> Plan:
        return make_plan(self._prepared, workers)

    def shards(self, run: Context, plan: Plan) -> Supplied:
        run.workspace.store.write(run.workspace.tokenizer(plan.id), [self.spec])
        stage = TokenizeStage(run, self._work(run, plan), plan.partitions(self.source))
        records = stage.records()
        check_counts(self._prepared, records)
        run.lease.confirm()
        return Supplied(
            records,
            located_shards(records),
            inputs_of(self._prepared, plan, records),
            skipped_content(run, run.workspace.shards(plan.id), records),
            functools.partial(history, self._prepared, records),
            stage.shards_written(),
        )

    def _work(self, run: Context, plan: Plan) -> Work:
        tokenizer = self._prepared.tokenizer
        return Work(
            run_id=run.tracker.run_id,
            plan_id=plan.id,
            workspace=run.workspace,
            reading=self._prepared.reading,
            recipe=tokenizer.recipe,
            engine="reference" if plan.mismatch else tokenizer.engine,
            dtype=run.dtype.name,
            unpack_above=plan.unpack_above,
            spool_size=plan.spool_size,
            report_seconds=report_seconds(run.cluster.size),
            validation=run.job.validation,
            splitter=self._prepared.splitter,
        )
