import os
import time

import dask
import pytest
from distributed import Client
from distributed.utils import get_mp_context

from tests.support.jobs import loopback_cluster
from tests.survival.tripwire import FOLDER_VARIABLE, Tripwire, drive

# Drivers and workers are forked from a process that has imported these, which saves seconds at each kill.
IMPORTED_ONCE = [
    "dasktok.run.runner",
    "dasktok.display.terminal",
    "botocore.session",
    "llvmlite.binding",
    "tokenizers",
    "pytest",
]
SETTINGS = {
    "distributed.worker.multiprocessing-method": "forkserver",
    # Dask drops a worker for good if it is away this long after a kill, even if that is owed to a later kill.
    "distributed.deploy.lost-worker-timeout": "1 day",
}


class KillableCluster:
    def __init__(self, client, processes, tripwire):
        self.client, self.processes, self.tripwire = client, processes, tripwire

    def run(self, trap, **options):
        """The driver's exit code, once the workers have ended what it left them with."""
        self.client.wait_for_workers(2, timeout=120)
        worker = min(self.client.run(os.getpid).values())
        variables = {**os.environ, FOLDER_VARIABLE: str(self.tripwire.folder)}
        options = {"cluster": self.client.scheduler.address, **options}
        driver = self.processes.Process(target=drive, args=(variables, trap, worker, options))
        driver.start()
        try:
            driver.join(90)
            exit_code = driver.exitcode
        finally:
            driver.kill()
            driver.join()
            self.tripwire.disarm()
        while any(self.client.run(lambda dask_worker: len(dask_worker.state.tasks), on_error="ignore").values()):
            time.sleep(0.02)
        return exit_code


@pytest.fixture(scope="module")
def killable(s3_proxy, tmp_path_factory):
    tripwire = Tripwire(tmp_path_factory.mktemp("tripwire"))
    variables = {FOLDER_VARIABLE: str(tripwire.folder), "AWS_ENDPOINT_URL": s3_proxy.url}
    with dask.config.set(SETTINGS):
        processes = get_mp_context()
        processes.set_forkserver_preload(IMPORTED_ONCE)
        with (
            loopback_cluster(n_workers=2, env=variables, preload=["tests.survival.tripwire"]) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            yield KillableCluster(client, processes, tripwire)
