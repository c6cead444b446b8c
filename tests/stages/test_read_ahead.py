import threading

import pytest

from dasktok.stages.tokenize.chunks import read_ahead


def test_items_and_then_the_error_arrive_in_order():
    def failing():
        yield from range(20)
        raise OSError("reset")

    taken = []
    with pytest.raises(OSError, match="reset"):
        for item in read_ahead(failing(), 2, lambda item: 1):
            taken.append(item)
    assert taken == list(range(20))


def test_it_reads_only_so_far_ahead_and_stops_when_abandoned():
    made, closed = [], threading.Event()

    def endless():
        try:
            while True:
                made.append(len(made))
                yield made[-1]
        finally:
            closed.set()

    items = read_ahead(endless(), 3, lambda item: 1)
    assert next(items) == 0
    assert not closed.wait(0.2)
    items.close()
    assert closed.wait(30) and len(made) <= 3
