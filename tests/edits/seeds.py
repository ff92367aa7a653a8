"""Plays sequences from plain seeds, and adds up what they find."""

import gc
import traceback
from collections import Counter
from functools import partial
from multiprocessing import Pool
from random import Random
from typing import NamedTuple

from reconvene.replay import InvariantError
from tests.edits.sequence import Sequence, play


class Finding(NamedTuple):
    seed: int
    outages: Counter
    invariant: int | None = None
    text: str = ""
    story: str = ""

    def __str__(self):
        return f"seed {self.seed}: invariant {self.invariant}: {self.text}\n{self.story}\n"


def try_seed(seed, cuts):
    return judged(Sequence(Random(seed).choice, seed), partial(play, cuts=cuts), seed)


def judged(sequence, story, seed):
    """Any other error than a broken invariant is a finding too, under the number 0."""
    try:
        story(sequence)
    except InvariantError as error:
        return Finding(seed, sequence.outages, error.invariant, error.text, sequence.tell())
    except Exception as error:
        return Finding(
            seed, sequence.outages, 0, repr(error), f"{sequence.tell()}\n{traceback.format_exc(-4)}"
        )
    finally:
        sequence.close()
    return Finding(seed, sequence.outages)


def spare_the_collector():
    gc.freeze()
    gc.set_threshold(50_000)


def try_seeds(seeds, cuts, jobs=1):
    if jobs == 1:
        yield from map(partial(try_seed, cuts=cuts), seeds)
        return
    with Pool(jobs, spare_the_collector) as pool:
        yield from pool.imap(partial(try_seed, cuts=cuts), seeds, chunksize=10)
