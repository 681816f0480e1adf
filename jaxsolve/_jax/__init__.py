"""The extension, primitives and sharding: the only users of `jax.extend`."""
