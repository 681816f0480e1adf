"""A tour of jaxsolve. It runs on a GPU where JAX has one, and on the CPU otherwise."""

import jax
import jax.numpy as jnp

import jaxsolve

jaxsolve.show_config()
keys = jax.random.split(jax.random.key(0), 2)

# Ten thousand 8 x 8 covariance matrices, each with its own right-hand side.
samples = jax.random.normal(keys[0], (10_000, 8, 32))
a = jnp.matmul(samples, samples.mT, precision="highest") / 32
b = jax.random.normal(keys[1], (10_000, 8))

x = jaxsolve.posv(a, b)
print("\nposv: largest residual", jnp.abs((a * x[:, None, :]).sum(-1) - b).max())
print("gesv: largest difference from posv", jnp.abs(jaxsolve.gesv(a, b) - x).max())

w, v = jax.jit(jax.vmap(jaxsolve.eigh))(a)
print("eigh: the first matrix has eigenvalues", w[0])

t = jnp.linspace(0, 1000, 10_000)
print("gels: y = 5 + 2 t is fitted as", jaxsolve.gels(jnp.stack([t**0, t], axis=1), 5 + 2 * t))


def mean_quadratic_form(ridge: float) -> jax.Array:
    return (b * jaxsolve.posv(a + ridge * jnp.eye(8), b)).sum(-1).mean()


print("grad: through posv", jax.grad(mean_quadratic_form)(0.0), "should be", -(x**2).sum(-1).mean())

# A bad member gets NaN and a reason. Its neighbours get their answers.
x, info = jaxsolve.posv(a.at[3, 2, 2].set(-1), b, return_info=True)
print("info: the first five members are", [jaxsolve.Status(c).name for c in info.code[:5].tolist()])
