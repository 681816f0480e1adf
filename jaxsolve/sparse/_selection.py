"""Which Ritz pairs are wanted, which others are worth keeping, and when the choice is safe."""

import dataclasses
import functools
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Ends = Literal["LM", "LA", "SA", "BE"]

_SPARE_PAIRS = 2
_FAR = 64  # a pair so much worse than the wanted ones holds no place for its side: it may be noise


def _ranks(keys: Array, signs: Array | int, places: Array, peers: Array) -> Array:
    """Count, for each entry, those of its peers whose keys are larger, times their signs."""
    merits, places = keys * signs, places * signs
    is_earlier = (merits[None, :] == merits[:, None]) & (places[None, :] > places[:, None])
    return (((merits[None, :] > merits[:, None]) | is_earlier) & peers).sum(axis=1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Selection:
    """It wants `count` eigenvalues w at the ends of `w - shift`, or of its reciprocal."""

    shift: Array
    count: int = jax.tree.static()
    ends: Ends = jax.tree.static()
    is_inverted: bool = jax.tree.static()

    def block(self, n: int) -> int:
        """All the wanted ones may lie on either side of the shift, so each has room for them."""
        size = 2 * (self.count + _SPARE_PAIRS)
        # With all pairs at hand, even a selection that wraps is safe.
        return n if n <= (3 * size if self.has_sides else size) else size

    def keys(self, w: Array) -> Array:
        return 1 / (w - self.shift) if self.is_inverted else w - self.shift

    @property
    def has_sides(self) -> bool:
        """Tell whether it matters on which side of the shift a value next to it lies."""
        return self.is_inverted and self.ends != "LM"

    def sided(self, w: Array, rounding: Array) -> Array:
        """Put above the shift what is equal to it, or rounding would choose among the copies."""
        if not self.has_sides:
            return w
        distances = jnp.abs(w - self.shift)
        return jnp.where(distances <= rounding, self.shift + distances, w)

    def levels(self, w: Array) -> Array:
        """Return the values in a form that is the same for equally good choices."""
        return jnp.abs(w - self.shift) if self.ends == "LM" else w

    def standings(self, w: Array) -> Array:
        return jnp.sort(self.levels(w[: self.count]))

    def wraps(self, w: Array) -> Array:
        """Tell whether a side has too few, so that some come from the spectrum's far end."""
        return (w[: self.count] < self.shift).sum() != self._lows

    @property
    def _lows(self) -> int:
        return {"LA": 0, "SA": self.count, "BE": self.count // 2}[self.ends]

    def order(self, w: Array, is_live: Array) -> Array:
        """Return the places of the wanted pairs, and then of the others from the most useful on."""
        return self.order_keys(self.keys(w), is_live, falls=self.is_inverted)

    def order_keys(self, keys: Array, is_live: Array, falls: bool = False) -> Array:
        """The values ascend, so their places part the keys that a distant shift makes equal."""
        live, signs = is_live[None, :], jnp.where(keys < 0, -1, 1)
        places = jnp.arange(1, keys.size + 1)
        rank = functools.partial(_ranks, keys, places=places[::-1] if falls else places)
        if self.ends == "BE":
            ranks = jnp.minimum(2 * rank(1, peers=live), 2 * rank(-1, peers=live) + 1)
        else:
            ranks = rank(signs if self.ends == "LM" else 1 if self.ends == "LA" else -1, peers=live)
        if self.is_inverted or self.ends == "LM":
            is_same_side = (keys < 0)[:, None] == (keys < 0)[None, :]
            on_own_side = rank(signs, peers=live & is_same_side)
            least = jnp.where(is_live & (ranks < self.count), jnp.abs(keys), np.inf).min()
            spare = jnp.where(jnp.abs(keys) * _FAR < least, keys.size + ranks, on_own_side)
            ranks = jnp.where(ranks < self.count, ranks, self.count + spare)
        return jnp.argsort(jnp.where(is_live, ranks, 3 * keys.size))

    def rivals(self, w: Array, errors: Array) -> Array:
        """Tell which pairs, in that order, may yet turn out better than a wanted one."""
        least, most = self.keys(w - errors), self.keys(w + errors)
        if self.is_inverted:
            holds_shift = jnp.abs(w - self.shift) <= errors
            least, most = (
                jnp.where(holds_shift, -np.inf, most),
                jnp.where(holds_shift, np.inf, least),
            )
        wanted = jnp.sort(self.keys(w[: self.count]))
        if self.ends == "LM":
            return jnp.maximum(-least, most) > jnp.abs(wanted).min()
        lows, highs = wanted[: self._lows], wanted[self._lows :]
        return (least < lows.max(initial=-np.inf)) | (most > highs.min(initial=np.inf))
