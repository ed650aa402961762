"""When to judge the samples, if not at every step."""

import math

from implicitmotion.solvers.progress import Progress
from implicitmotion.solvers.stop import Stop


class Checks:
    """Every `stop.check_every` steps, or sooner if at its recent rate the worst residual will have passed."""

    def __init__(self, stop: Stop) -> None:
        self._stop = stop
        self._next = self._last = 0
        self._worst = 0.0

    def due(self, step: int) -> bool:
        return step >= self._next

    def plan(self, step: int, progress: Progress) -> None:
        """Set the next check, after one at this step that left some samples active."""
        every = self._stop.check_every
        if every == 1:
            return
        # Steps 2, 2 + every, ...: the first gives a rate, and the rest follow periodic Anderson mixtures.
        wait = 1 + (1 - step) % every
        worst = float(progress.relative[progress.active].max())
        if 0 < progress.rtol < worst < self._worst < math.inf:
            left = (step - self._last) * math.log(worst / progress.rtol) / math.log(self._worst / worst)
            wait = min(wait, math.ceil(left))
        self._last, self._worst, self._next = step, worst, min(step + wait, self._stop.max_steps)
