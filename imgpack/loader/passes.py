"""Which epoch each pass over a loader takes, and which pass a saved state follows when several are open."""

from dataclasses import dataclass

from imgpack.loader.schedule import Progress

OrderCheck = tuple[int, int]  # an epoch's number, and its order's checksum
_REMEMBERED = 8  # passes
_FEW = 4  # batches; a nested pass that ends this soon only inspects the data, so the outer pass stays the main one


@dataclass(eq=False)
class Iteration:
    """One `iter(loader)`, from its first batch on."""

    start: Progress
    reached: Progress
    order: OrderCheck | None
    outer: "Iteration | None"  # the pass that was under way when this one began
    follows_one_batch: bool  # the main pass before it took just one
    is_chosen: bool  # its start comes from set_epoch or from a loaded state
    batches: int = 0
    is_open: bool = True

    @property
    def epoch(self) -> int:
        return self.start.epoch

    @property
    def is_finished(self) -> bool:
        return self.reached.epoch > self.epoch

    @property
    def took_one_batch(self) -> bool:
        return self.batches == 1 and not self.is_finished


class Passes:
    """The loader's place is that of its main pass, and the next epoch is the one after that pass's.

    A pass that begins inside another may be a peek, or the other may be a forgotten iterator. So the inner one becomes
    the main pass only with its second batch, and the outer one becomes it again as soon as it goes on.
    """

    def __init__(self) -> None:
        self.next = Progress(0)  # where the next pass starts
        self.reached = Progress(0)
        self.order: OrderCheck | None = None  # of the epoch that `reached` is in, or has just left
        self.recent: list[Iteration] = []  # those that were the main pass since the epoch was chosen, by their epochs
        self._unused_epoch = 0  # no pass has had this one or a later one
        self._is_chosen = False

    @property
    def main(self) -> Iteration | None:
        return self.recent[-1] if self.recent else None

    @property
    def peek(self) -> Iteration | None:
        """The main pass, if it took only one batch. Several such passes in a row are epochs of one step."""
        main = self.main
        return main if main and main.took_one_batch and not main.follows_one_batch else None

    def choose(self, start: Progress) -> None:
        self.next = self.reached = start
        self.recent = []
        self._unused_epoch = start.epoch
        self._is_chosen = True

    def fresh_start(self) -> Progress:
        """Usually `next`. Each nested pass gets an epoch of its own, so that they do not all draw the same samples."""
        return Progress(self._unused_epoch) if self.main and self.main.is_open else self.next

    def begin(self, start: Progress, order: OrderCheck | None, is_empty: bool) -> Iteration:
        main = self.main
        new = Iteration(
            start,
            reached=Progress(start.epoch + 1) if is_empty else start,
            order=order,
            outer=main if main and main.is_open else None,
            follows_one_batch=main is not None and main.took_one_batch,
            is_chosen=main is None and self._is_chosen,
        )
        self._unused_epoch = max(self._unused_epoch, start.epoch + 1)
        if new.outer is None:
            self._follow(new)
        return new

    def advance(self, moving: Iteration, reached: Progress) -> None:
        """Records that the pass `moving` has handed out a batch."""
        moving.batches += 1
        moving.reached = reached
        if self.main is None:  # the next epoch was chosen while this pass ran, and stays chosen
            self.reached = reached
            self.order = moving.order
        elif moving is self.main or moving.batches > 1:
            self._follow(moving)

    def end(self, ending: Iteration) -> None:
        outer = ending.outer
        ending.outer = None
        ending.is_open = False
        if outer is None or not outer.is_open or ending is not self.main:
            return
        if ending.batches <= max(outer.batches, _FEW) and not ending.is_finished:  # it was only a look
            self._follow(outer)

    def _follow(self, main: Iteration) -> None:
        earlier = [each for each in self.recent[-_REMEMBERED:] if each.epoch < main.epoch]
        self.recent = [*earlier, main]
        self.next = Progress(main.epoch + 1)
        self.reached = main.reached
        self.order = main.order
