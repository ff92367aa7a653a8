import random
import re

from reconvene.adapters.sources import SystemSources


def test_ids_are_plain_and_do_not_repeat_even_if_a_handler_seeds_random():
    state = random.getstate()
    ids = set()
    for _ in range(100):
        random.setstate(state)
        ids.add(SystemSources().new_id())
    assert len(ids) == 100
    assert all(re.fullmatch("[a-z0-9]{16}", each) for each in ids)
