"""The setting of an eager call: its progress bar, and its independence of any enclosing trace."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax

from jaxsolve._core._arguments import check_flag


class Progress:
    """Shows the current stage on a tqdm bar, if it is given one."""

    def __init__(self, bar: Any = None) -> None:
        self._bar = bar

    def start(self, stage: str, total: int = 1, done: int = 0) -> None:
        if self._bar is not None:
            self._bar.set_description(stage, refresh=False)
            self._bar.reset(total)
            self._bar.update(done)

    def advance(self, amount: int = 1) -> None:
        if self._bar is not None:
            self._bar.update(amount)


@contextlib.contextmanager
def eager_call(progress: bool) -> Iterator[Progress]:
    check_flag("progress", progress)
    with jax.core.eval_context(), contextlib.ExitStack() as stack:
        if not progress:
            yield Progress()
            return
        from tqdm.auto import tqdm

        yield Progress(stack.enter_context(tqdm(unit="step", leave=False)))
