"""Where the kernels of an eager call run."""

import jax

from jaxsolve._jax._extension import load_extension


def uses_gpu() -> bool:
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) in ("gpu", "cuda") and load_extension()
