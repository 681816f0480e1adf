// The four scalar types.
#pragma once

#include <limits>
#include <type_traits>

// Expands `X(T)` for each scalar type, to instantiate templates.
#define JAXSOLVE_FOR_EACH_REAL(X) X(float) X(double)
#define JAXSOLVE_FOR_EACH_SCALAR(X) JAXSOLVE_FOR_EACH_REAL(X) X(Complex<float>) X(Complex<double>)

namespace jaxsolve {

template <typename R>
struct alignas(2 * sizeof(R)) Complex {
  R re, im;
  Complex() = default;
  constexpr Complex(R real, R imaginary = 0) : re(real), im(imaginary) {}
};

template <typename T>
struct RealOf {
  using Type = T;
};
template <typename R>
struct RealOf<Complex<R>> {
  using Type = R;
};

template <typename T>
using Real = typename RealOf<T>::Type;
template <typename T>
inline constexpr bool kIsComplex = !std::is_same_v<T, Real<T>>;
template <typename T>
using Limits = std::numeric_limits<Real<T>>;

}  // namespace jaxsolve
