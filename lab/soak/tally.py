"""What has run and what went wrong. A failure is noted and the soak goes on, so a run finds all."""

import contextlib
import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator

from lab.programs import LabError, say


class Tally:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self.ran: Counter[str] = Counter()
        """How often each feature was used, and found to work."""
        self.pods: Counter[str] = Counter()
        """Pods that found their devices and their data, by node."""
        self.bare: list[str] = []
        """Pods that started without a device. They are among the failures too."""
        self.interrupted: list[str] = []
        """Pods that failed because their runtime or their machine was killed."""
        self.failures: list[str] = []

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def say(self, message: str) -> None:
        say(f"{self.seconds:4.0f} s, {self.pods.total()} pods: {message}")

    def count(self, *features: str, pod_on: str = "") -> None:
        with self._lock:
            self.ran.update(features)
            self.pods.update([pod_on] if pod_on else [])

    def fail(self, message: str) -> None:
        self.failures.append(f"at {self.seconds:.0f} s, {message}")
        self.say(f"FAILED: {message}")

    @contextlib.contextmanager
    def collecting(self, what: str) -> Iterator[None]:
        try:
            yield
        except LabError as error:
            self.fail(f"{what}: {error}")
        except Exception:
            self.fail(f"{what}: {traceback.format_exc(limit=-3)}")

    def require(self, features: Iterable[str]) -> None:
        for feature in features:
            if not self.ran.setdefault(feature, 0):
                self.fail(f"never ran: {feature}")

    def report(self) -> str:
        return "\n".join(
            [
                *(f"{times:6}  {feature}" for feature, times in sorted(self.ran.items())),
                f"{self.pods.total()} pods completed {dict(self.pods)} in {self.seconds:.0f} s",
                *_listed("started without a device", self.bare),
                *_listed("killed with their runtime or machine", self.interrupted),
                *_listed("failures", self.failures),
            ]
        )


def _listed(title: str, items: list[str]) -> list[str]:
    return [f"{title}: {len(items) or 'none'}", *(f"  {item}" for item in items)]
