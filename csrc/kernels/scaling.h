// Exact scaling by powers of two, by the rules of jaxsolve/_scaling.py.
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
struct Binary {
  static constexpr int kBias = Limits<R>::max_exponent - 1, kFraction = Limits<R>::digits - 1;

  static JAXSOLVE_INLINE int exponent_of(R x) {
    return int(magnitude_bits(x) >> kFraction) - kBias;
  }

  // The nearest power of two that is normal, and whose inverse is.
  static JAXSOLVE_INLINE R power(int exponent) {
    return from_bits(Bits<R>(std::min(std::max(exponent, 1 - kBias), kBias - 1) + kBias)
                     << kFraction);
  }

  // How far an exponent lies outside the middle of the range.
  static JAXSOLVE_INLINE int excess(int exponent) {
    constexpr int kSlack = (kBias + 1) / 4;
    return exponent - std::min(std::max(exponent, -kSlack), +kSlack);
  }
};

// Brings `size` near 1.
template <typename R>
JAXSOLVE_INLINE R unit_scale(R size) {
  return Binary<R>::power(-Binary<R>::exponent_of(size));
}

// Goes only as far as the middle of the range, so it is 1 for most sizes, and for zero.
template <typename B>
JAXSOLVE_INLINE auto safe_scale(B size_bits) {
  using Form = Binary<decltype(from_bits(size_bits))>;
  return size_bits == 0 ? 1 : Form::power(-Form::excess(Form::exponent_of(from_bits(size_bits))));
}

// Keeps a right-hand side in range during a solve. An entry may have a weight, a power of two, on
// its way in or out. It counts at its weighted size, which may itself be out of range.
template <typename T>
class SideScale {
 public:
  using R = Real<T>;

  // Rises with the weighted size, from 0 for zero.
  static JAXSOLVE_INLINE int level(T value, R weight = 1) {
    const Bits<T> bits = size_bits(value);
    return bits == 0 ? 0 : B::exponent_of(from_bits(bits)) + B::exponent_of(weight) + kLevelOfOne;
  }

  JAXSOLVE_INLINE explicit SideScale(int highest_level)
      : excess_(highest_level == 0 ? 0 : B::excess(highest_level - kLevelOfOne)) {}

  JAXSOLVE_INLINE T in(T value, R weight = 1) const {
    return shifted(value, B::exponent_of(weight) - excess_);
  }
  JAXSOLVE_INLINE T out(T value, R weight = 1) const {
    return shifted(value, B::exponent_of(weight) + excess_);
  }
  JAXSOLVE_INLINE bool is_one() const { return excess_ == 0; }

 private:
  using B = Binary<R>;
  static constexpr int kLevelOfOne = 2 * B::kBias + 1;

  static JAXSOLVE_INLINE T shifted(T value, int exponent) {
    return value * B::power(exponent >> 1) * B::power(exponent - (exponent >> 1));
  }

  int excess_;
};

}  // namespace jaxsolve
