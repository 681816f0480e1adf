"""Each library's own way to do each operation."""

import dataclasses
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl

import jaxsolve


@dataclasses.dataclass(frozen=True)
class Library:
    name: str
    version: str
    convert: Callable[[jax.Array], Any]
    wait: Callable[[Any], object]
    release_memory: Callable[[], object]
    # Where there are several ways, the fastest counts.
    ways: dict[str, list[Callable[..., Any]]]
    # What gives the first argument of a solve with stored factors. It is not timed.
    factorizations: dict[str, Callable[[Any], Any]]
    compiles: bool = False  # for each shape

    def arguments(self, operation: str, operands: Sequence[jax.Array]) -> list[Any]:
        first, *others = map(self.convert, operands)
        return [self.factorizations.get(operation, lambda a: a)(first), *others]


def _gradient(solve: Callable[..., jax.Array]) -> Callable[..., Any]:
    return jax.jit(jax.grad(lambda a, b: solve(a, b).sum(), (0, 1)))


def _on_jax(
    name: str,
    version: str,
    ways: dict[str, list[Callable[..., Any]]],
    factorizations: dict[str, Callable[[Any], Any]],
) -> Library:
    wait = jax.block_until_ready
    return Library(name, version, lambda x: x, wait, lambda: None, ways, factorizations, True)


def ours() -> Library:
    ways = {
        name: [getattr(jaxsolve, name)] for name in ("posv", "gesv", "gels", "eigh", "eigvalsh")
    }
    factorizations: dict[str, Callable[[Any], Any]] = {
        "stored posv": lambda a: jaxsolve.factorize(a, "cholesky"),
        "stored gesv": lambda a: jaxsolve.factorize(a, "lu"),
    }
    ways |= {name: [jaxsolve.Factorization.solve] for name in factorizations}
    ways["grad posv"] = [_gradient(jaxsolve.posv)]
    return _on_jax("jaxsolve", jaxsolve.__version__, ways, factorizations)


def stock_jax() -> Library:
    def posv(a: jax.Array, b: jax.Array) -> jax.Array:
        return jsl.cho_solve((jnp.linalg.cholesky(a), True), b)

    def scipy_posv(a: jax.Array, b: jax.Array) -> jax.Array:
        return jsl.solve(a, b, assume_a="pos")

    def gels(a: jax.Array, b: jax.Array) -> jax.Array:
        q, r = jnp.linalg.qr(a)
        return jsl.solve_triangular(r, jnp.matmul(q.mT.conj(), b, precision="highest"))

    ways = {
        "posv": [jax.jit(posv), jax.jit(scipy_posv)],
        "grad posv": [_gradient(scipy_posv)],
        "gesv": [jax.jit(jnp.linalg.solve)],
        "gels": [jax.jit(gels)],
        "eigh": [jax.jit(jnp.linalg.eigh)],
        "eigvalsh": [jax.jit(jnp.linalg.eigvalsh)],
        "stored posv": [jax.jit(lambda lower, b: jsl.cho_solve((lower, True), b))],
        "stored gesv": [jax.jit(jsl.lu_solve)],
    }
    return _on_jax(
        "JAX",
        jax.__version__,
        ways,
        {"stored posv": jnp.linalg.cholesky, "stored gesv": jsl.lu_factor},
    )


def _pytorch() -> Library:
    import torch

    def posv(a: Any, b: Any) -> Any:
        return torch.cholesky_solve(b, torch.linalg.cholesky_ex(a).L)

    def posv_gradient(a: Any, b: Any) -> Any:
        leaves = [x.detach().requires_grad_() for x in (a, b)]
        return torch.autograd.grad(posv(*leaves).sum(), leaves)

    ways: dict[str, list[Callable[..., Any]]] = {
        "posv": [posv],
        "grad posv": [posv_gradient],
        "gesv": [torch.linalg.solve_ex],
        "gels": [torch.linalg.lstsq],
        "eigh": [torch.linalg.eigh],
        "eigvalsh": [torch.linalg.eigvalsh],
        "stored posv": [lambda lower, b: torch.cholesky_solve(b, lower)],
        "stored gesv": [lambda factors, b: torch.linalg.lu_solve(*factors, b)],
    }
    factorizations = {
        "stored posv": torch.linalg.cholesky,
        "stored gesv": lambda a: tuple(torch.linalg.lu_factor(a)),
    }
    synchronize, empty_cache = torch.cuda.synchronize, torch.cuda.empty_cache
    return Library(
        "PyTorch",
        torch.__version__,
        torch.from_dlpack,
        lambda _: synchronize(),
        empty_cache,
        ways,
        factorizations,
    )


def _cupy() -> Library:
    import cupy
    import cupyx.lapack

    def gels(a: Any, b: Any) -> Any:
        if len(a) > 1:
            raise NotImplementedError("no batches")
        return cupyx.lapack.gels(a[0], b[0])

    def posv(a: Any, b: Any) -> Any:
        return cupyx.lapack.posv(a, b) if len(a) > 1 else cupyx.lapack.posv(a[0], b[0])

    ways = {
        "posv": [posv],
        "gesv": [cupy.linalg.solve],
        "gels": [gels],
        "eigh": [cupy.linalg.eigh],
        "eigvalsh": [cupy.linalg.eigvalsh],
    }
    synchronize, pool = cupy.cuda.Device().synchronize, cupy.get_default_memory_pool()
    return Library(
        "CuPy",
        cupy.__version__,
        cupy.from_dlpack,
        lambda _: synchronize(),
        pool.free_all_blocks,
        ways,
        {},
    )


def installed_peers() -> list[Library]:
    optional = {"torch": _pytorch, "cupy": _cupy} if jax.default_backend() == "gpu" else {}
    found = [make() for module, make in optional.items() if importlib.util.find_spec(module)]
    return [stock_jax(), *found]
