"""Shows how far a search is, and its findings as they are found."""

from collections.abc import Callable

from crashline import _engine
from crashline.util.terminal import Progress, counted, note


class SearchProgress:
    """Takes the engine's heartbeat."""

    def __init__(self, show: Progress) -> None:
        self.summaries: Callable[[], dict[str, str]] = dict
        """Gives the summary of each finding so far, by its fingerprint."""
        self._show = show
        self._causes_seen = 0
        self._announced: set[str] = set()

    def __call__(
        self, runs: int, level: _engine.Level, points: int, points_left: int, causes: int
    ) -> None:
        if causes > self._causes_seen:
            self._causes_seen = causes
            self._announce()
        status = counted(runs, "run")
        if level is _engine.Level.NONE or not points:
            self._show(status, None)
            return
        left = f"{points_left:,} of {counted(points, 'crash point')} left"
        self._show(f"{status}; {left} for level {level.name.lower()}", 1 - points_left / points)

    def _announce(self) -> None:
        for fingerprint, summary in self.summaries().items():
            if fingerprint not in self._announced:
                self._announced.add(fingerprint)
                note(f"Found: {summary}", style="red")
