"""Decides which executions are admitted and which may run.

A *target* is a page or a worker. An execution is *active* from `reserve` until `release`. To run, it needs a
*lease* on its target and a *slot*, which counts against the plugin's and the pool's concurrency limits.

Leases and slots are separate because tabs can freeze. An execution that its page does not claim promptly
keeps its lease but releases its slot, and must reacquire one before it starts. So the limits hold, and an
unresponsive tab blocks no other.

Targets are served round-robin, and a skipped target keeps its position, so no plugin starves. The pool's
`active_max` bounds every loop.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from hostactors.limits.calls import PoolLimits


@dataclass(slots=True, eq=False)
class Reservation:
    id: str
    plugin_id: str
    target_id: str
    #: The origin or worker that a `retryAfterSeconds` delay applies to.
    site: str
    #: A `pending` reservation is not in its target's queue.
    approval: Literal["not_required", "pending", "given"] = "not_required"
    leased: bool = False
    has_slot: bool = False
    claimed: bool = False


@dataclass(slots=True)
class _Target[R]:
    reservations: dict[str, R] = field(default_factory=dict)
    queue: dict[str, R] = field(default_factory=dict)
    lease_count: int = 0


class SlotAllocator[R: Reservation]:
    def __init__(self, limits: PoolLimits) -> None:
        self.reservations: dict[str, R] = {}
        #: The number of running delays by site. A reservation for a delayed site gets no lease.
        self.delay_counts = Counter[str]()
        self._limits = limits
        self._targets: dict[str, _Target[R]] = {}
        #: The targets whose queue is not empty, in round-robin order.
        self._waiting_targets: dict[str, _Target[R]] = {}
        self._claims_without_slot: dict[str, R] = {}
        self._active_counts = Counter[str]()
        self._slot_counts = Counter[str]()
        self._total_slot_count = 0

    def reserve(self, reservations: Sequence[R]) -> Literal["host", "plugin", "page"] | None:
        """Admit all `reservations` and return None, or admit none and return the scope of the full limit."""
        limits = self._limits
        if len(self.reservations) + len(reservations) > limits.active_max:
            return "host"
        plugin_ids = [reservation.plugin_id for reservation in reservations]
        for plugin_id in set(plugin_ids):
            if self._active_counts[plugin_id] + plugin_ids.count(plugin_id) > limits.active_per_plugin_max:
                return "plugin"
        target_ids = [reservation.target_id for reservation in reservations]
        for target_id in set(target_ids):
            active_count = len(self.list_reservations(target_id))
            if active_count + target_ids.count(target_id) > limits.active_per_target_max:
                return "page"
        for reservation in reservations:
            self.reservations[reservation.id] = reservation
            self._active_counts[reservation.plugin_id] += 1
            self._add_to_target(reservation)
            if reservation.approval != "pending":
                self._enqueue(reservation)
        return None

    def require_approval(self, reservation: R) -> bool:
        """Dequeue `reservation` until `approve`. Return False if it is leased, or was dequeued before."""
        if reservation.leased or reservation.approval != "not_required":
            return False
        reservation.approval = "pending"
        self._dequeue(reservation)
        return True

    def approve(self, reservation: R) -> None:
        reservation.approval = "given"
        self._enqueue(reservation)

    def allocate_slots(self) -> Iterator[R]:
        """Yield each reservation that gets a slot. A `claimed` one may start; any other may be offered."""
        for reservation in list(self._claims_without_slot.values()):
            if self._acquire_slot(reservation):
                del self._claims_without_slot[reservation.id]
                yield reservation
        while (leased := self._lease_next()) is not None:
            yield leased

    def claim(self, reservation: R) -> bool:
        """Return whether the execution may start now. Without a slot, `allocate_slots` yields it later."""
        if reservation.claimed or not reservation.leased:
            return False
        reservation.claimed = True
        if not reservation.has_slot:
            self._claims_without_slot[reservation.id] = reservation
        return reservation.has_slot

    def release_unclaimed_slot(self, reservation: R) -> None:
        if not reservation.claimed:
            self._release_slot(reservation)

    def suspend_target(self, target_id: str) -> None:
        """Release the slots of a disconnected page. Its leases remain."""
        for reservation in self.list_reservations(target_id):
            self._release_slot(reservation)

    def move_lease(self, reservation: R, target_id: str) -> bool:
        """Move a leased reservation to `target_id`. Return False if that target has no capacity."""
        limits, target = self._limits, self._targets.get(target_id, _Target())
        if (
            target.lease_count >= limits.running_per_target_max
            or len(target.reservations) >= limits.active_per_target_max
        ):
            return False
        self._remove_from_target(reservation)
        reservation.target_id, reservation.claimed = target_id, False
        self._add_to_target(reservation)
        return True

    def release(self, reservation: R) -> None:
        self._claims_without_slot.pop(reservation.id, None)
        self._dequeue(reservation)
        self._release_slot(reservation)
        self._remove_from_target(reservation)
        del self.reservations[reservation.id]
        _decrement_count(self._active_counts, reservation.plugin_id)

    def begin_delay(self, site: str) -> None:
        self.delay_counts[site] += 1

    def end_delay(self, site: str) -> None:
        _decrement_count(self.delay_counts, site)

    def list_reservations(self, target_id: str) -> list[R]:
        target = self._targets.get(target_id)
        return list(target.reservations.values()) if target else []

    def is_empty(self) -> bool:
        return not (
            self.reservations
            or self._targets
            or self._waiting_targets
            or self._claims_without_slot
            or self._active_counts
            or self._slot_counts
            or self._total_slot_count
        )

    def _lease_next(self) -> R | None:
        if self._total_slot_count >= self._limits.running_max:
            return None
        for target_id, target in self._waiting_targets.items():
            reservation = next(iter(target.queue.values()))
            if (
                target.lease_count < self._limits.running_per_target_max
                and reservation.site not in self.delay_counts
                and self._acquire_slot(reservation)
            ):
                del target.queue[reservation.id], self._waiting_targets[target_id]
                if target.queue:
                    self._waiting_targets[target_id] = target
                reservation.leased = True
                target.lease_count += 1
                return reservation
        return None

    def _enqueue(self, reservation: R) -> None:
        target = self._targets[reservation.target_id]
        target.queue[reservation.id] = reservation
        self._waiting_targets.setdefault(reservation.target_id, target)

    def _dequeue(self, reservation: R) -> None:
        queue = self._targets[reservation.target_id].queue
        if queue.pop(reservation.id, None) and not queue:
            del self._waiting_targets[reservation.target_id]

    def _add_to_target(self, reservation: R) -> None:
        target = self._targets.setdefault(reservation.target_id, _Target())
        target.reservations[reservation.id] = reservation
        target.lease_count += reservation.leased

    def _remove_from_target(self, reservation: R) -> None:
        target = self._targets[reservation.target_id]
        del target.reservations[reservation.id]
        target.lease_count -= reservation.leased
        if not target.reservations:
            del self._targets[reservation.target_id]

    def _acquire_slot(self, reservation: R) -> bool:
        if (
            self._total_slot_count >= self._limits.running_max
            or self._slot_counts[reservation.plugin_id] >= self._limits.running_per_plugin_max
        ):
            return False
        reservation.has_slot = True
        self._slot_counts[reservation.plugin_id] += 1
        self._total_slot_count += 1
        return True

    def _release_slot(self, reservation: R) -> None:
        if reservation.has_slot:
            reservation.has_slot = False
            self._total_slot_count -= 1
            _decrement_count(self._slot_counts, reservation.plugin_id)


def _decrement_count(counts: Counter[str], key: str) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
