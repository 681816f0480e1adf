"""What the dense benchmarks measure."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Case:
    operation: str
    shape: tuple[int, ...]  # (batch, n), or (batch, m, n) for gels
    dtype: str = "float32"
    columns: int = 1
    spectrum: str = "dense"

    @property
    def label(self) -> str:
        notes = [self.dtype] if self.dtype != "float32" else []
        notes += [f"{self.columns} rhs"] if self.columns != 1 else []
        notes += [self.spectrum] if self.spectrum != "dense" else []
        return ", ".join([f"{self.operation} " + "x".join(map(str, self.shape)), *notes])


_SOLVE_SHAPES = [(1_000_000, 4), (500_000, 8), (200_000, 16), (100_000, 32)]
_EIGH_SHAPES = [(1_000_000, 3), (100_000, 8), (20_000, 16), (10_000, 32)]
_SMALL_SHAPES = {"posv": _SOLVE_SHAPES, "gesv": _SOLVE_SHAPES, "eigh": _EIGH_SHAPES}
_ODD_SHAPES = [(500_000, 5), (200_000, 13), (100_000, 17), (50_000, 27)]

SMALL = [
    *(
        Case(operation, shape, dtype)
        for dtype in ("float32", "float64")
        for operation, shapes in _SMALL_SHAPES.items()
        for shape in shapes
    ),
    *(Case(operation, shape) for operation in ("posv", "gesv") for shape in _ODD_SHAPES),
    *(Case("eigh", (batch // 5, n)) for batch, n in _ODD_SHAPES),
    Case("eigh", (20_000, 16), "complex64"),
    Case("eigh", (10_000, 32), "complex128"),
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
    *(Case(operation, shape) for operation in ("posv", "gesv") for shape in _LARGE_SOLVE_SHAPES),
    *(Case("gels", shape) for shape in _GELS_SHAPES),
    *(Case(operation, (20_000, 32), columns=32) for operation in ("posv", "gesv")),
]

LARGE = [
    *_LARGE_FLOAT32,
    *(dataclasses.replace(case, dtype="float64") for case in _LARGE_FLOAT32),
]

COMPLEX = [
    dataclasses.replace(case, dtype=dtype)
    for dtype in ("complex64", "complex128")
    for case in [
        *(Case(operation, shape) for operation in ("posv", "gesv") for shape in _SOLVE_SHAPES),
        *_LARGE_FLOAT32,
    ]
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
        Case("eigh", (640, 512), spectrum=spectrum)
        for spectrum in ("dense", "mixed", "rank-deficient", "two clusters", "even")
    ),
    *(
        Case("eigh", (60, 1024), spectrum=spectrum)
        for spectrum in ("dense", "mixed", "nearly deficient", "geometric")
    ),
]
EIGH = [
    Case("eigh", (2000, 64)),
    Case("eigh", (1000, 128)),
    Case("eigh", (256, 256)),
    *EIGH_CONTEST,
    Case("eigh", (1, 4096)),
    *(Case("eigh", shape, "float64") for shape in [(1000, 128), (64, 512)]),
    *(Case("eigh", shape, "complex64") for shape in [(2000, 64), (256, 256), (64, 512), (8, 2048)]),
    *(Case("eigh", shape, "complex128") for shape in [(1000, 128), (64, 512)]),
]
