import threading

from widecaps_jax.data import batches


def test_batches_are_made_ahead_of_time_and_come_in_order():
    third = threading.Event()

    def make(step):
        if step == 2:
            third.set()
        return step * step

    made = batches.prefetched(make, range(5))
    assert next(made) == 0
    assert third.wait(10)
    assert list(made) == [1, 4, 9, 16]
