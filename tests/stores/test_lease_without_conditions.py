"""On a store with no conditional write, two runs never both hold a prefix."""

import itertools
import random
import threading

import pytest

from dasktok.errors import DatasetError
from dasktok.stores import Store
from dasktok.workspace import Workspace
from dasktok.workspace.lease import Holder, Lease


@pytest.mark.parametrize("ignores_the_condition", [False, True])
def test_in_no_order_of_their_requests_do_two_runs_hold_it(ignores_the_condition, tmp_path, monkeypatch):
    turn, waiting, running, chance = threading.Condition(), [], set(), random.Random(0)

    def in_turn(request):
        """Once every run that is left waits here, a random one goes on."""

        def call(*arguments):
            with turn:
                waiting.append(own := threading.current_thread())
                turn.notify_all()
                while own in running and len(running) > 1:
                    if len(waiting) == len(running) and chance.choice(waiting) is own:
                        break
                    turn.notify_all()
                    turn.wait()
                waiting.remove(own)
            return request(*arguments)

        return call

    def create(store, url, data):
        return (ignores_the_condition or not store.stat(url)) and bool(store.write(url, [data]))

    def compete(workspace, name, leases):
        try:
            leases.append(Lease(workspace, Holder.here(name * 12, "job", "plan")))
        except DatasetError:
            pass
        finally:
            with turn:
                running.remove(threading.current_thread())
                turn.notify_all()

    for name in ("stat", "list", "write", "delete"):
        monkeypatch.setattr(Store, name, in_turn(getattr(Store, name)))
    monkeypatch.setattr(Store, "create", create)
    monkeypatch.setattr("dasktok.workspace.lease.watch_holder", lambda *_: ("the other", True))
    holders = []
    for trial in range(100):
        workspace, leases = Workspace(f"memory://{tmp_path.name}/{trial}"), []
        threads = [threading.Thread(target=compete, args=(workspace, name, leases)) for name in "ab"]
        running.update(threads)
        for action, thread in itertools.product(("start", "join"), threads):
            getattr(thread, action)()
        holders.append(sum(lease.is_held() for lease in leases))
    assert max(holders) == 1
