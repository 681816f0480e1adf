// Arithmetic modulo a prime between 2^30 and 2^31, by Barrett's method.
#pragma once

#include "device/flat_grid.h"
#include "device/workspace.h"

namespace jaxsolve {

struct Modulus {
  uint64_t reciprocal;  // floor(2^64 / prime)
  uint32_t prime;

  struct Division {
    uint64_t quotient;
    uint32_t remainder;
  };

  JAXSOLVE_INLINE Division divide(uint64_t value) const {
    const uint64_t estimate = simt::multiply_high(value, reciprocal);  // at most 1 too small
    const uint32_t rest = uint32_t(value) - uint32_t(estimate) * prime;
    return rest < prime ? Division{estimate, rest} : Division{estimate + 1, rest - prime};
  }

  JAXSOLVE_INLINE uint32_t reduce(uint64_t value) const { return divide(value).remainder; }

  JAXSOLVE_INLINE uint32_t multiply_add(uint32_t a, uint32_t b, uint32_t c = 0) const {
    return reduce(uint64_t{a} * b + c);
  }

  // One step of Horner's rule in base 256, for a digit smaller than the prime in magnitude.
  JAXSOLVE_INLINE uint32_t append_digit(uint32_t residue, int32_t digit) const {
    return multiply_add(residue, 256, prime + digit);
  }

  // By Fermat's theorem.
  JAXSOLVE_INLINE uint32_t invert(uint32_t value) const {
    uint32_t result = 1;
#pragma unroll
    for (int bit = 0; bit < 31; ++bit) {
      result = multiply_add(result, ((prime - 2) >> bit & 1) ? value : 1);
      value = multiply_add(value, value);
    }
    return result;
  }
};

static __global__ void prepare_modulus_kernel(const uint32_t* prime, Modulus* modulus) {
  if (thread_in_grid() == 0) *modulus = {~uint64_t{0} / *prime, *prime};
}

// The prime stays on the device, so that a new one needs no new compilation.
static const Modulus* prepare_modulus(simt::Stream stream, const Workspace& workspace,
                                      const uint32_t* prime) {
  Modulus* modulus = workspace.take<Modulus>(1);
  launch_threads(prepare_modulus_kernel, 1, stream, prime, modulus);
  return modulus;
}

}  // namespace jaxsolve
