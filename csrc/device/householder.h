#pragma once

#include "device/arithmetic.h"

namespace jaxsolve {

// H^H [head; tail] = [image; 0], for H = I - scale v v^H and v = [1; tail_factor tail].
template <typename T>
struct Householder {
  T image, scale = T(0), tail_factor = T(0);

  // H is the identity unless it `is_needed`, which rules out a length whose square underflows.
  JAXSOLVE_INLINE Householder(T head, Real<T> tail_square, bool is_needed) : image(head) {
    using R = Real<T>;
    if (!is_needed) return;
    const R square = real(multiply_add(conj(head), head, T(tail_square)));
    const R inverse = simt::rough_rsqrt(square), rough = square * inverse;
    const R length = std::fma(std::fma(-rough, rough, square), inverse * R(0.5), rough);
    const R signed_length = std::copysign(length, real(head));
    const T lead = head + T(signed_length);
    image = -signed_length;
    if constexpr (kIsComplex<T>) {
      scale = Divisor<T>(signed_length).divide(lead);
      tail_factor = Divisor<T>(lead).divide(T(1));
    } else {
      scale = unbiased_quotient(lead, signed_length);
      tail_factor = unbiased_quotient(T(1), lead);
    }
  }
};

}  // namespace jaxsolve
