"""Makes an external source pass for one of DALI's readers, to its pipeline and to that pipeline's iterator.

DALI has no public way to do so. The pipeline therefore gets a subclass, which answers `reader_meta`. An iterator counts
its epoch's samples itself, and never tells a reader of its policy, so it is found on the stack and set to count ours.
This is the only module that touches DALI's internals.
"""

import functools
import inspect
import traceback
import weakref
from collections.abc import Mapping
from typing import Any

from nvidia.dali import Pipeline, fn
from nvidia.dali.pipeline import do_not_convert
from nvidia.dali.plugin.base_iterator import LastBatchPolicy, _DaliBaseIterator

from imgpack.adapters.dali.feeding import Feeder, unequal_seeds
from imgpack.adapters.dali.options import ReaderOptions
from imgpack.errors import OptionError, listed, warn

_MARK = "imgpack reads"


@do_not_convert
def add_reader(options: ReaderOptions) -> list[Any]:
    pipeline = Pipeline.current()
    if pipeline is None or (pipeline.max_batch_size or 0) < 1:
        raise OptionError("imgpack's DALI reader needs a pipeline with a batch_size. Call it inside a @pipeline_def.")
    if not isinstance(pipeline, ReadingPipeline):
        pipeline.__class__ = _with_readers(pipeline.__class__)
        pipeline.imgpack_feeders = {}
    name = options.name or f"imgpack reader {len(pipeline.imgpack_feeders)}"
    if name in pipeline.imgpack_feeders:
        raise OptionError(f"The pipeline has two readers called {name!r}. Give each a name of its own.")
    feeder = pipeline.imgpack_feeders[name] = Feeder(options, pipeline.max_batch_size, pipeline.num_threads)
    outputs = fn.external_source(feeder, num_outputs=feeder.outputs.count, batch=True, batch_info=True)
    # DALI restores a checkpoint only into a graph whose operators have the same names.
    signed = f"{name} ({_MARK} {_signature(feeder)})" if pipeline._enable_checkpointing else name
    # The copies keep DALI from warning about outputs of the source that no operator takes.
    return [fn.copy(output, name=f"{signed} {number}", preserve=True) for number, output in enumerate(outputs)]


def _signature(feeder: Feeder) -> str:
    """All that decides which samples a step has."""
    steps = feeder.steps
    order = f"seed {steps.seed}, order {steps.state_after(min(1, steps.whole.steps - 1))['order']}"
    return f"dataset {steps.fingerprint}, {order}, {steps.whole.world_size} shards, batch {steps.whole.batch_size}"


@functools.cache
def _with_readers(kind: type) -> type:
    return type(kind.__name__, (ReadingPipeline, kind), {})


def pipeline_of(given: Any) -> "ReadingPipeline":
    pipeline = given._pipes[0] if isinstance(given, _DaliBaseIterator) else given
    if isinstance(pipeline, Pipeline) and not isinstance(pipeline, ReadingPipeline):
        pipeline.build()  # which runs any `define_graph`
    if not isinstance(pipeline, ReadingPipeline):
        raise OptionError(f"Expected a pipeline that has imgpack's reader, or its iterator, not {given!r}.")
    return pipeline


def _calling_iterator() -> Any:
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    in_iterators = (frame for frame in frames if frame.f_globals.get("__name__") == _DaliBaseIterator.__module__)
    return next((frame.f_locals.get("self") for frame in in_iterators), None)


class ReadingPipeline(Pipeline):
    imgpack_feeders: dict[str, Feeder]  # by the readers' names
    _imgpack_iterator: Any = None  # a weak reference

    def reader_meta(self, name: str | None = None) -> dict[str, Any]:
        if name is None:
            return super().reader_meta() | {each: self.reader_meta(each) for each in self.imgpack_feeders}
        if name not in self.imgpack_feeders:
            return super().reader_meta(name)
        steps = self.imgpack_feeders[name].steps
        shards = steps.whole.world_size
        count = len(steps.view)
        if (iterator := _calling_iterator()) is not None:
            self._meet(iterator, name)
            count = self._counts_for_iterator(name)[1]
        return {
            "epoch_size": count,
            "epoch_size_padded": count + -count % shards,
            "number_of_shards": shards,
            "shard_id": steps.options.shard_id,
            "pad_last_batch": 1,  # either way, each epoch starts with a new batch
            "stick_to_shard": 1,  # a rank's share is as large in every epoch
        }

    def epoch_size(self, name: str | None = None) -> Any:
        if name is None:
            return {each: meta["epoch_size_padded"] for each, meta in self.reader_meta().items()}
        return self.reader_meta(name)["epoch_size_padded"]

    def build(self) -> None:
        try:
            super().build()
        except RuntimeError as error:
            if self._checkpoint is None or _MARK not in str(error):
                raise
            cause = "The checkpoint is of a pipeline with another dataset, order, batch size or number of shards"
            raise OptionError(f"{cause}. Keep those, or resume with state_dict and load_state_dict.") from error

    def schedule_run(self) -> None:
        iterator = _calling_iterator()
        if iterator is not None and iterator is not self._iterator:  # it has asked about none of these readers
            if iterator.size > 0 and not iterator._reader_name:
                self._count_by_reader(iterator)
            self._imgpack_iterator = weakref.ref(iterator)
        super().schedule_run()

    def reset(self) -> None:
        """An iterator calls this between epochs. The next may be longer than one that was resumed."""
        super().reset()
        if (iterator := self._iterator) is not None and iterator._reader_name in self.imgpack_feeders:
            iterator._extract_from_reader_and_validate()

    def reader_state(self, name: str | None) -> dict[str, Any]:
        self.build()  # which restores any checkpoint
        # An iterator takes its first batch when it is made, and holds it until it is asked.
        is_held = getattr(self._iterator, "_first_batch", None) is not None
        return self._feeder(name).steps.state_after(self._consumer_iter - is_held)

    def load_reader_state(self, state: Mapping[str, Any], name: str | None) -> None:
        feeder = self._feeder(name)
        if feeder.has_started or self._iterator is not None:
            cause = "The pipeline has begun to prefetch"
            raise OptionError(f"{cause}. Load the state into a new pipeline, before you run it or make its iterator.")
        if self._enable_checkpointing:
            cause = "With enable_checkpointing, DALI's checkpoints would not know of a loaded state"
            raise OptionError(f"{cause}. Resume with the pipeline's checkpoint=, or leave enable_checkpointing out.")
        feeder.steps.start_from(state)

    def _meet(self, iterator: Any, name: str) -> None:
        """A new iterator gives the readers its last batch policy, and takes their position in the epoch."""
        if iterator is self._iterator:
            return
        self._imgpack_iterator = weakref.ref(iterator)
        seeds = {pipe.imgpack_feeders[name].steps.seed for pipe in iterator._pipes if isinstance(pipe, ReadingPipeline)}
        if len(seeds) > 1 and self.imgpack_feeders[name].steps.is_random:
            raise OptionError(f"{unequal_seeds(min(seeds), max(seeds))}.")
        drops = iterator._last_batch_policy == LastBatchPolicy.DROP
        for feeder in self.imgpack_feeders.values():
            if drops != feeder.steps.whole.drop_last and (feeder.has_started or not drops):
                raise OptionError("The pipeline has run with another last_batch_policy. Make a new pipeline.")
            if drops:
                feeder.steps.drop_last()
        iterator._counter = self._counts_for_iterator(name)[0]

    @property
    def _iterator(self) -> Any:
        return self._imgpack_iterator and self._imgpack_iterator()

    def _count_by_reader(self, iterator: Any) -> None:
        """Makes an iterator that was given `size` count by the reader instead.

        `size` alone cannot say which ranks have one sample more than the others.
        """
        name, feeder = next(iter(self.imgpack_feeders.items()))
        whole = feeder.steps.whole
        pipelines = len(iterator._pipes)
        share = whole.count // whole.world_size
        if share <= iterator.size // pipelines <= whole.steps * whole.batch_size:
            iterator._reader_name = name
            iterator._extract_from_reader_and_validate()
        elif self is iterator._pipes[0]:
            cause = f"The iterator's size is {iterator.size:,}, but an epoch gives it {share * pipelines:,} samples"
            warn(f"{cause}, so its epochs are not the reader's. Give reader_name in the place of size.")

    def _counts_for_iterator(self, name: str) -> tuple[int, int]:
        """How many samples of this epoch the rank has had, and how many all the ranks have in it.

        A resumed epoch counts as if full batches had come before it, so that the iterator's length stays the same.
        """
        steps = self.imgpack_feeders[name].steps
        whole = steps.whole
        _, schedule, step = steps.locate(self._consumer_iter)
        earlier = (whole.steps - schedule.steps) * whole.batch_size
        return earlier + step * whole.batch_size, earlier * whole.world_size + schedule.total

    def _feeder(self, name: str | None) -> Feeder:
        feeders = self.imgpack_feeders
        if name is None and len(feeders) == 1:
            (name,) = feeders
        if name not in feeders:
            raise OptionError(f"name is {name!r}; expected that of a reader: {listed(map(repr, feeders), 10)}.")
        return feeders[name]
