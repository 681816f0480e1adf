// Programs mask a variable by an infinite variance. A huge one does that too, to within rounding.
#pragma once

#include "device/arithmetic.h"

namespace jaxsolve {

template <typename T>
JAXSOLVE_INLINE bool is_mask(T variance) {
  return real(variance) > Limits<T>::max();
}

template <typename T>
JAXSOLVE_INLINE void make_finite(T& variance) {
  if (is_mask(variance)) variance = Limits<T>::max() / 4;
}

}  // namespace jaxsolve
