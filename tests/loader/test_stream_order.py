"""A stream's order is arithmetic, so these tests need only counts."""

import itertools
import random
import tracemalloc
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from imgpack.dataset.stream import Stream
from imgpack.loader.schedule import Leg
from imgpack.loader.streams.deal import StreamOrder
from tests.support import peer


def stream_of(*sources, sample_bytes=30_000):
    """From each source's counts."""
    stream = Stream.__new__(Stream)
    stream.parts = [SimpleNamespace(sample_bytes=sample_bytes, piece_bytes=1 << 20) for _ in sources]
    stream.source_counts = list(map(sum, sources))
    stream.starts = np.cumsum([0, *itertools.chain(*sources)])
    stream.first_pieces = np.cumsum([0, *map(len, sources)])
    return stream


def samples_of(deal, rank, done=0):
    windows = (deal.windows(rank, source, given) for source, given in enumerate(deal.given(rank, done)))
    each = [itertools.chain.from_iterable(x.numbers[x.done :].tolist() for _, x in own) for own in windows]
    return (next(each[source]) for sources in deal.sources(rank, done) for source in sources)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_whatever_the_ranks_and_the_stops_each_sample_comes_its_number_of_times(seed):
    rng = random.Random(seed)
    sources = [[rng.choice([0, 1, 7, 60, 400]) for _ in range(rng.randint(1, 30))] + [3] for _ in range(1 + seed % 3)]
    stream = stream_of(*sources, sample_bytes=rng.choice([1000, 1 << 20]))
    weights = np.array([rng.random() for _ in sources]) if seed % 2 and len(sources) > 1 else None
    order = StreamOrder(stream, seed % 5 > 0, weights)
    expected = Counter(samples_of(order.deal(seed, 2, [], 1), 0))
    assert expected.total() == len(stream) and (weights is not None or len(expected) == len(stream))

    seen, legs = Counter(), []
    for is_last in (False, False, False, True):
        ranks = rng.randint(1, 9)
        deal = order.deal(seed, 2, legs, ranks)
        by_rank = [list(samples_of(deal, rank)) for rank in range(ranks)]
        assert len(by_rank[0]) - len(by_rank[-1]) in (0, 1)
        done = len(by_rank[0]) if is_last else rng.randint(0, len(by_rank[-1]))
        assert is_last or list(samples_of(deal, 0, done)) == by_rank[0][done:]
        seen.update(number for own in by_rank for number in own[:done])
        legs.append(Leg(ranks, done))
    assert seen == expected


def test_a_rank_goes_only_forwards_in_each_piece_even_after_the_ranks_have_changed():
    stream = stream_of([500] * 23, sample_bytes=1 << 19)
    deal = StreamOrder(stream, True, None).deal(0, 0, [Leg(5, 700), Leg(2, 300)], 3)
    for rank in range(3):
        reached, finished = {}, set()
        for _, window in deal.windows(rank, 0, 0):
            pieces = stream.pieces_of(window.numbers)
            assert finished.isdisjoint(pieces.tolist())
            for piece in set(pieces.tolist()):
                own = window.numbers[pieces == piece]
                assert own.min() > reached.get(piece, -1)
                reached[piece] = own.max()
            finished.update(window.finished_pieces)
        assert finished == reached.keys()


def test_a_source_repeats_no_sample_until_it_has_given_all_even_across_epochs():
    stream = stream_of([40] * 20, [10] * 7)
    order = StreamOrder(stream, True, np.array([1, 3]))
    numbers = np.array([number for epoch in range(5) for number in samples_of(order.deal(0, epoch, [], 1), 0)])
    for own, count in ((numbers[numbers < 800], 800), (numbers[numbers >= 800], 70)):
        assert all(len(set(own[at : at + count])) == len(own[at : at + count]) for at in range(0, len(own), count))
    shares = (numbers[:4096].reshape(-1, 256) >= 800).mean(axis=1)
    assert abs(shares - 0.75).max() < 0.1


@pytest.mark.slow
def test_a_billion_samples_need_only_megabytes():
    order = StreamOrder(stream_of([10_000] * 100_000), True, None)
    tracemalloc.start()
    first = list(itertools.islice(samples_of(order.deal(0, 3, [Leg(64, 5_000_000)], 8), 5, done=1234), 5000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(first)) == 5000 and peak < 40e6


@pytest.mark.parametrize(
    ("shards", "in_a_shard", "in_a_class", "sample_bytes"),
    [(40, 500, 500, 30_000), (20, 2000, 100, 30_000), (200, 100, 20, 30_000), (64, 1251, 1281, 110_000)],
)
def test_sorted_classes_mix_as_well_as_with_webdatasets_usual_buffer(shards, in_a_shard, in_a_class, sample_bytes):
    def classes_in_a_batch(numbers):
        batches = np.array(numbers)[: len(numbers) // 256 * 256].reshape(-1, 256) // in_a_class
        return np.mean([len(set(batch)) for batch in batches])

    rng = random.Random(0)
    order = rng.sample(range(shards), shards)
    by_shard = (number for shard in order for number in range(shard * in_a_shard, (shard + 1) * in_a_shard))
    theirs = list(peer("webdataset").shuffle(1000, rng=rng)(by_shard))
    stream = stream_of([in_a_shard] * shards, sample_bytes=sample_bytes)
    ours = list(samples_of(StreamOrder(stream, True, None).deal(0, 0, [], 1), 0))
    assert classes_in_a_batch(ours) >= classes_in_a_batch(theirs)
