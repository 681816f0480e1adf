// Exact scaling by powers of two, by the rules of jaxsolve/_core/_scaling.py.
#pragma once

#include <algorithm>
#include <cstring>

#include "device/arithmetic.h"

namespace jaxsolve {

template <typename T>
using Bits = std::conditional_t<sizeof(Real<T>) == 4, uint32_t, uint64_t>;

template <typename R>
JAXSOLVE_INLINE Bits<R> to_bits(R x) {
  Bits<R> bits;
  std::memcpy(&bits, &x, sizeof x);
  return bits;
}

// Sizes compare as these do, with NaN above infinity.
template <typename R>
JAXSOLVE_INLINE Bits<R> magnitude_bits(R x) {
  return to_bits(x) & ~Bits<R>{0} >> 1;
}

// Those of the larger part.
template <typename T>
JAXSOLVE_INLINE Bits<T> size_bits(T x) {
  return std::max(magnitude_bits(real(x)), magnitude_bits(imag(x)));
}

// Their first 32, which compare several times faster than doubles do.
template <typename T>
JAXSOLVE_INLINE int size_key(T x) {
  constexpr int kDropped = 8 * sizeof(Real<T>) - 32;
  const int key = magnitude_bits(real(x)) >> kDropped;
  return kIsComplex<T> ? std::max<int>(key, magnitude_bits(imag(x)) >> kDropped) : key;
}

template <typename B>
JAXSOLVE_INLINE auto from_bits(B bits) {
  std::conditional_t<sizeof(B) == 4, float, double> x;
  std::memcpy(&x, &bits, sizeof x);
  return x;
}

template <typename R>
struct Binary {
  static constexpr int kBias = Limits<R>::max_exponent - 1, kFraction = Limits<R>::digits - 1;
  static constexpr int kSlack = (kBias + 1) / 4;  // how far the middle of the range reaches

  static constexpr int kKeyFraction =
      kFraction % 32;  // the bits of a `size_key` below its exponent

  static JAXSOLVE_INLINE int exponent_of(R x) {
    return int(magnitude_bits(x) >> kFraction) - kBias;
  }

  // The nearest power of two that is normal, and whose inverse is.
  static JAXSOLVE_INLINE R power(int exponent) {
    return from_bits(Bits<R>(std::min(std::max(exponent, 1 - kBias), kBias - 1) + kBias)
                     << kFraction);
  }
};

// Brings `size` near 1.
template <typename R>
JAXSOLVE_INLINE R unit_scale(R size) {
  return Binary<R>::power(-Binary<R>::exponent_of(size));
}

// x 2^exponent. Three steps reach from one end of the range to the other, without a branch.
template <typename T>
JAXSOLVE_INLINE T shifted(T x, int exponent) {
  using B = Binary<Real<T>>;
  const int third = exponent / 3;
  return x * B::power(third) * B::power(third) * B::power(exponent - 2 * third);
}

// Keeps a right-hand side in range during a solve. An entry may be shifted by a power of two on
// its way in or out. It counts at its shifted size, which may itself be out of range.
template <typename T>
class SideScale {
 public:
  // Rises with the shifted size, from 0 for zero.
  static JAXSOLVE_INLINE int level(T value, int shift = 0) {
    const Bits<T> bits = size_bits(value);
    return bits == 0 ? 0 : B::exponent_of(from_bits(bits)) + shift + kLevelOfOne;
  }

  // A large side shrinks no more than it must, which spares its smallest entries.
  JAXSOLVE_INLINE explicit SideScale(int highest_level) {
    const int exponent = highest_level == 0 ? 0 : highest_level - kLevelOfOne;
    excess_ = exponent - std::min(std::max(exponent, -B::kSlack), 3 * B::kSlack);
  }

  // For a side whose small entries may stand for large unknowns. It never shrinks.
  static JAXSOLVE_INLINE SideScale raising(int highest_level) {
    return SideScale(std::min(highest_level, +kLevelOfOne));
  }

  JAXSOLVE_INLINE T in(T value, int shift = 0) const { return shifted(value, shift - excess_); }
  JAXSOLVE_INLINE T out(T value, int shift = 0) const { return shifted(value, shift + excess_); }
  JAXSOLVE_INLINE int excess() const { return excess_; }
  JAXSOLVE_INLINE bool is_one() const { return excess_ == 0; }

 private:
  using B = Binary<Real<T>>;
  static constexpr int kLevelOfOne = 1 << 16;

  int excess_;
};

}  // namespace jaxsolve
