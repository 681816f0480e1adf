// Device arithmetic that reads the same for real and complex scalars.
#pragma once

#include <cmath>
#include <numeric>

#include "device/scalar.h"
#include "device/simt.h"

#define JAXSOLVE_INLINE __device__ __forceinline__
// For a stage that should neither share registers with the rest of a kernel nor be hoisted.
#define JAXSOLVE_APART __device__ __attribute__((noinline))

namespace jaxsolve {

template <typename R>
JAXSOLVE_INLINE Complex<R> operator+(Complex<R> a, Complex<R> b) {
  return {a.re + b.re, a.im + b.im};
}

template <typename R>
JAXSOLVE_INLINE Complex<R> operator-(Complex<R> a) {
  return {-a.re, -a.im};
}

template <typename R>
JAXSOLVE_INLINE Complex<R> operator-(Complex<R> a, Complex<R> b) {
  return {a.re - b.re, a.im - b.im};
}

template <typename R>
JAXSOLVE_INLINE Complex<R> operator*(Complex<R> a, Complex<R> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

template <typename R>
JAXSOLVE_INLINE Complex<R> operator*(Complex<R> a, R b) {
  return {a.re * b, a.im * b};
}

template <typename T>
JAXSOLVE_INLINE Real<T> real(T x) {
  if constexpr (kIsComplex<T>) {
    return x.re;
  } else {
    return x;
  }
}

template <typename T>
JAXSOLVE_INLINE Real<T> imag(T x) {
  if constexpr (kIsComplex<T>) {
    return x.im;
  } else {
    return 0;
  }
}

template <typename T>
JAXSOLVE_INLINE T conj(T x) {
  if constexpr (kIsComplex<T>) {
    return {x.re, -x.im};
  } else {
    return x;
  }
}

// To another precision.
template <typename U, typename T>
JAXSOLVE_INLINE U converted(T x) {
  if constexpr (kIsComplex<T>) {
    return {Real<U>(x.re), Real<U>(x.im)};
  } else {
    return x;
  }
}

// a * b + c
template <typename T>
JAXSOLVE_INLINE T multiply_add(T a, T b, T c) {
  if constexpr (kIsComplex<T>) {
    return {std::fma(a.re, b.re, std::fma(-a.im, b.im, c.re)),
            std::fma(a.re, b.im, std::fma(a.im, b.re, c.im))};
  } else {
    return std::fma(a, b, c);
  }
}

template <typename T>
JAXSOLVE_INLINE Real<T> norm_squared(T x) {
  if constexpr (kIsComplex<T>) {
    return x.re * x.re + x.im * x.im;
  } else {
    return x * x;
  }
}

// LAPACK's measure of a pivot.
template <typename T>
JAXSOLVE_INLINE Real<T> sum_of_parts(T x) {
  if constexpr (kIsComplex<T>) {
    return std::fabs(x.re) + std::fabs(x.im);
  } else {
    return std::fabs(x);
  }
}

template <typename T>
JAXSOLVE_INLINE Real<T> largest_part(T x) {
  if constexpr (kIsComplex<T>) {
    return std::fmax(std::fabs(x.re), std::fabs(x.im));
  } else {
    return std::fabs(x);
  }
}

// Halved first, so that the sum cannot overflow.
template <typename T>
JAXSOLVE_INLINE T mean(T a, T b) {
  return a * Real<T>(0.5) + b * Real<T>(0.5);
}

template <typename T>
JAXSOLVE_INLINE T not_a_number() {
  if constexpr (kIsComplex<T>) {
    return {Limits<T>::quiet_NaN(), Limits<T>::quiet_NaN()};
  } else {
    return Limits<T>::quiet_NaN();
  }
}

// Without bias, which in rotations would add up to a loss of orthogonality.
template <typename R>
JAXSOLVE_INLINE R reciprocal_sqrt(R x) {
  const R estimate = simt::rough_rsqrt(x);
  if constexpr (std::is_same_v<R, double>) return estimate;
  return std::fma(estimate * R(0.5), std::fma(-x * estimate, estimate, R(1)), estimate);
}

// Division by one value, many times over.
template <typename T>
class Divisor {
 public:
  Divisor() = default;

  JAXSOLVE_INLINE explicit Divisor(T value) : value_(value) {
    if constexpr (kIsComplex<T>) {
      const Real<T> scale = simt::rough_reciprocal(largest_part(value));
      const T scaled = value * scale;
      reciprocal_ = conj(scaled) * simt::normal_reciprocal(norm_squared(scaled)) * scale;
    } else {
      reciprocal_ = simt::rough_reciprocal(value);
    }
  }

  // Division by infinity then gives zero, not NaN. Programs mask a variable that way.
  static JAXSOLVE_INLINE Divisor of_any_size(T value) {
    Divisor divisor(value);
    if (largest_part(value) > Limits<T>::max()) divisor.value_ = divisor.reciprocal_ = T(0);
    return divisor;
  }

  JAXSOLVE_INLINE T estimate(T numerator) const { return numerator * reciprocal_; }

  // The correction makes an exact real quotient come out exact, so equal rows cancel to zero.
  JAXSOLVE_INLINE T divide(T numerator) const {
    const T rough = estimate(numerator);
    return multiply_add(multiply_add(-rough, value_, numerator), reciprocal_, rough);
  }

  template <typename R, typename = std::enable_if_t<std::is_same_v<R, T>>>
  JAXSOLVE_INLINE Complex<R> divide(Complex<R> numerator) const {
    return {divide(numerator.re), divide(numerator.im)};
  }

 private:
  T value_, reciprocal_;
};

// For a denominator that is a normal number. A product of many does not drift.
template <typename R>
JAXSOLVE_INLINE R unbiased_quotient(R numerator, R denominator) {
  const R reciprocal = simt::normal_reciprocal(denominator), estimate = numerator * reciprocal;
  return std::fma(std::fma(-estimate, denominator, numerator), reciprocal, estimate);
}

// Multiplication by 2^exponent, in two steps because that number itself may be out of range.
template <typename R>
struct PowerOfTwo {
  R first, second;

  JAXSOLVE_INLINE explicit PowerOfTwo(int exponent)
      : first(std::ldexp(R(1), exponent / 2)), second(std::ldexp(R(1), exponent - exponent / 2)) {}

  template <typename T>
  JAXSOLVE_INLINE T times(T x) const {
    return x * first * second;
  }
};

// Tells whether all that it saw was finite, for one instruction a value: 0 * inf is NaN.
template <typename T>
class FinitenessProbe {
 public:
  JAXSOLVE_INLINE void see(T x) {
    zero_ = std::fma(real(x), Real<T>(0), zero_);
    if constexpr (kIsComplex<T>) zero_ = std::fma(x.im, Real<T>(0), zero_);
  }
  JAXSOLVE_INLINE bool tripped() const { return zero_ != 0; }

 private:
  Real<T> zero_ = 0;
};

// Neighbouring scalars that move in one memory access.
template <typename T, int kCount>
struct alignas(std::gcd(sizeof(T) * kCount, 16)) Pack {
  T values[kCount];
  JAXSOLVE_INLINE T& operator[](int i) { return values[i]; }
  JAXSOLVE_INLINE const T& operator[](int i) const { return values[i]; }
};

// The most that one access can move.
template <typename T>
inline constexpr int kChunkSize = 16 / sizeof(T);
template <typename T>
using Chunk = Pack<T, kChunkSize<T>>;

}  // namespace jaxsolve
