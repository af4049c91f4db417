"""The cost of a firmware, and the limits on it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cost:
    """Flash is code plus constants. RAM is arena (input included) plus stack plus statics."""

    flash_bytes: int
    ram_bytes: int
    cycles: int


@dataclass(frozen=True)
class Budget:
    """Holds upper limits on a `Cost`. None is no limit."""

    flash_bytes: int | None = None
    ram_bytes: int | None = None
    cycles: int | None = None

    def __bool__(self) -> bool:
        return any(limit is not None for limit in (self.flash_bytes, self.ram_bytes, self.cycles))

    def compute_usage(self, cost: Cost) -> dict[str, float]:
        """Return the fraction of each limit that `cost` uses, under the keys flash, ram and cycles."""
        pairs = {
            "flash": (cost.flash_bytes, self.flash_bytes),
            "ram": (cost.ram_bytes, self.ram_bytes),
            "cycles": (cost.cycles, self.cycles),
        }
        return {name: used / limit for name, (used, limit) in pairs.items() if limit is not None}

    def allows(self, cost: Cost) -> bool:
        return all(fraction <= 1 for fraction in self.compute_usage(cost).values())
