// Exact scaling by powers of two, by the rules of jaxsolve/dense/_scaling.py.
#pragma once

#include <algorithm>
#include <cstring>

#include "kernels/arithmetic.h"

namespace jaxsolve {

template <typename T>
using Bits = std::conditional_t<sizeof(Real<T>) == 4, uint32_t, uint64_t>;

// Sizes compare as these do, with NaN above infinity.
template <typename R>
JAXSOLVE_INLINE Bits<R> magnitude_bits(R x) {
  Bits<R> bits;
  std::memcpy(&bits, &x, sizeof x);
  return bits & ~Bits<R>{0} >> 1;
}

// Those of the larger part.
template <typename T>
JAXSOLVE_INLINE Bits<T> size_bits(T x) {
  return std::max(magnitude_bits(real(x)), magnitude_bits(imag(x)));
}

template <typename B>
JAXSOLVE_INLINE auto from_bits(B bits) {
  std::conditional_t<sizeof(B) == 4, float, double> x;
  std::memcpy(&x, &bits, sizeof x);
  return x;
}

template <typename R>
struct Scale {
  R factor, inverse;

  // Brings `size` near 1.
  static JAXSOLVE_INLINE Scale to_unit(R size) {
    return dividing_by(std::min(std::max(exponent_of(size), 1 - kBias), kBias - 1));
  }

  // Goes only as far as the middle of the range, so it is 1 for most sizes.
  static JAXSOLVE_INLINE Scale to_safety(R size) {
    constexpr int kSlack = (kBias + 1) / 4;
    const int exponent = exponent_of(size);
    return dividing_by(exponent - std::min(std::max(exponent, -kSlack), +kSlack));
  }

 private:
  static constexpr int kBias = Limits<R>::max_exponent - 1, kFraction = Limits<R>::digits - 1;

  static JAXSOLVE_INLINE int exponent_of(R x) {
    return int(magnitude_bits(x) >> kFraction) - kBias;
  }

  static JAXSOLVE_INLINE R power(int exponent) {
    return from_bits(Bits<R>(exponent + kBias) << kFraction);
  }

  static JAXSOLVE_INLINE Scale dividing_by(int exponent) {
    return {power(-exponent), power(exponent)};
  }
};

}  // namespace jaxsolve
