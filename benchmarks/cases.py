"""What the dense benchmarks measure, with the least ratio to the fastest peer that we aim for."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Case:
    operation: str
    shape: tuple[int, ...]  # (batch, n), or (batch, m, n) for gels
    dtype: str = "float32"
    columns: int = 1
    target: float | None = None
    spectrum: str = "dense"

    @property
    def label(self) -> str:
        notes = [self.dtype] if self.dtype != "float32" else []
        notes += [f"{self.columns} rhs"] if self.columns != 1 else []
        notes += [self.spectrum] if self.spectrum != "dense" else []
        return ", ".join([f"{self.operation} " + "x".join(map(str, self.shape)), *notes])


_SOLVE_SHAPES = [(1_000_000, 4), (500_000, 8), (200_000, 16), (100_000, 32)]
_EIGH_SHAPES = [(1_000_000, 3), (100_000, 8), (20_000, 16), (10_000, 32)]
_TARGETS = {
    "posv": list(zip(_SOLVE_SHAPES, [25, 20, 12, 10], strict=True)),
    "gesv": list(zip(_SOLVE_SHAPES, [10, 6, 4, 4], strict=True)),
    "eigh": list(zip(_EIGH_SHAPES, [60, 10, 4, 3], strict=True)),
}
_ODD_SHAPES = [(500_000, 5), (200_000, 13), (100_000, 17), (50_000, 27)]

SMALL = [
    *(
        Case(operation, shape, dtype, target=target * share)
        for dtype, share in [("float32", 1), ("float64", 0.5)]
        for operation, targets in _TARGETS.items()
        for shape, target in targets
    ),
    *(Case(operation, shape) for operation in ("posv", "gesv") for shape in _ODD_SHAPES),
    *(Case("eigh", (batch // 5, n)) for batch, n in _ODD_SHAPES),
    *(Case(operation, (20_000, 16), "complex64") for operation in _TARGETS),
    *(Case(operation, (10_000, 32), "complex128") for operation in _TARGETS),
    Case("eigh", (20, 32)),
    Case("eigvalsh", (10_000, 32)),
    *(Case("grad posv", shape) for shape in [(500_000, 8), (100_000, 32)]),
]

_LARGE_SOLVE_SHAPES = [
    (20_000, 64), (4000, 128), (1000, 256), (640, 512), (60, 1024), (8, 2048), (1, 8192)
]  # fmt: skip
_GELS_SHAPES = [
    (50_000, 32, 8), (10_000, 64, 16), (2000, 256, 32), (200, 1024, 128), (1, 1_000_000, 64),
    (1, 16384, 2048),
]  # fmt: skip
_LARGE_FLOAT32 = [
    *(
        Case(operation, shape, target=target)
        for operation, shapes, targets in [
            ("posv", _LARGE_SOLVE_SHAPES, [4, 3, 2, 2, 2, 2, 0.95]),
            ("gesv", _LARGE_SOLVE_SHAPES, [4, 3, 3, 2.5, 2.5, 2.5, 0.95]),
            ("gels", _GELS_SHAPES, [4, 3, 3, 10, 6, 0.95]),
        ]
        for shape, target in zip(shapes, targets, strict=True)
    ),
    Case("posv", (20_000, 32), columns=32, target=4),
    Case("gesv", (20_000, 32), columns=32, target=3),
]


def _in_float64(case: Case) -> Case:
    target = case.target / 2 if case.target and case.target > 2 else 0.95
    return dataclasses.replace(case, dtype="float64", target=target)


LARGE = [
    *_LARGE_FLOAT32,
    *map(_in_float64, _LARGE_FLOAT32),
    *(Case(operation, (1000, 256), "complex64") for operation in ("posv", "gesv")),
    Case("gels", (200, 1024, 128), "complex64"),
    Case("eigh", (256, 256), "complex64"),
]

STORED = [
    Case(f"stored {operation}", shape, columns=columns)
    for operation in ("posv", "gesv")
    for shape in [(500_000, 8), (20_000, 64), (640, 512), (1, 4096)]
    for columns in (1, shape[1])
]

# The shapes and kinds of spectrum of GPU MODE's eigh contest.
EIGH_CONTEST = [
    *(Case("eigh", shape) for shape in [(20, 32), (40, 176), (40, 352), (8, 2048)]),
    *(
        Case("eigh", (640, 512), target=4, spectrum=spectrum)
        for spectrum in ("dense", "mixed", "rank-deficient", "two clusters", "even")
    ),
    *(
        Case("eigh", (60, 1024), target=3, spectrum=spectrum)
        for spectrum in ("dense", "mixed", "nearly deficient", "geometric")
    ),
]
EIGH = [
    Case("eigh", (2000, 64), target=2.5),
    Case("eigh", (1000, 128), target=2),
    Case("eigh", (256, 256), target=2),
    *EIGH_CONTEST,
    Case("eigh", (1, 4096), target=0.95),
    *(Case("eigh", shape, "float64", target=1.5) for shape in [(1000, 128), (64, 512)]),
]
