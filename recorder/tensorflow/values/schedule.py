"""When to summarise the weights.

Ranks cannot agree on that, as the recorder sends nothing. So each picks a power of two from its own
budget, and the rounds that a slower rank checks are among those that a faster one does.
"""

import math
from collections import deque

# A short job is checked whole at every step.
_FREE_SECONDS, _FREE_BYTES = 2.0, 400_000
_SHARE_OF_TIME = 0.002
_BYTES_FOR_EACH_RECORD = 1.0  # of about 11


class Schedule:
    """A round is a call of a training function, or a step of eager training."""

    def __init__(self) -> None:
        self.stride = 1
        self._spent_seconds, self._spent_bytes = 0.0, 0
        self._costs: deque[float] = deque(maxlen=3)
        self._last: tuple[int, float, int] | None = None

    @property
    def is_free(self) -> bool:
        return self._spent_seconds < _FREE_SECONDS and self._spent_bytes < _FREE_BYTES

    def is_due(self, round_number: int) -> bool:
        return round_number % self.stride == 0

    def spend(self, round_number: int, seconds: float, size: int, now: float, records: int) -> None:
        """Note a check that ended at `now`, when the trace held that many records."""
        was_free = self.is_free
        self._spent_seconds += seconds
        self._spent_bytes += size
        if not was_free:  # until now, large variables were taken whole
            self._costs.append(seconds)
        last, self._last = self._last, (round_number, now, records)
        if last and last[0] == round_number:  # a second look at the same step
            self._last = last
        elif last and not was_free:
            rounds = round_number - last[0]
            time_a_round = max(now - last[1] - seconds, 1e-6) / rounds
            records_a_round = max((records - last[2]) / rounds, 1)
            wanted = max(
                min(self._costs) / (_SHARE_OF_TIME * time_a_round),
                size / (_BYTES_FOR_EACH_RECORD * records_a_round),
            )
            self.stride = 2 ** max(math.ceil(math.log2(max(wanted, 1))), 0)
