"""What the two libraries behind the direct solver have in common."""

import dataclasses
import enum
from typing import NamedTuple


class Method(enum.IntEnum):
    """csrc/sparse/cudss_factor.h holds the same numbers."""

    STATIC_LU = 0  # the order of elimination follows from the pattern
    PIVOTED_LU = 1
    CHOLESKY = 2  # it is given the lower triangle alone


@dataclasses.dataclass
class Settings:
    cache_size: int = 8
    deterministic: bool = False


settings = Settings()


class CacheInfo(NamedTuple):
    """The factors that are held now, and the work done since the cache was last cleared."""

    factors: int
    analyses: int
    factorizations: int
