// The vendor's eigensolvers.
#pragma once

#include "common/scalar.h"
#include "vendor/context.h"

namespace jaxsolve {

// Contiguous, and each one column-major.
template <typename T>
struct Matrices {
  T* data;
  int64_t batch;
  int rows;

  int64_t stride() const { return int64_t{rows} * rows; }
  T* operator[](int64_t member) const { return data + member * stride(); }
};

// Reads the lower triangle, in place. A member that does not converge gets a NaN eigenvalue.
template <typename T>
void syevd(Context& context, Matrices<T> a, Real<T>* values, bool vectors);

}  // namespace jaxsolve
