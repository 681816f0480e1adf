// A batch of Hermitian eigenproblems. Arrays are contiguous and row-major.
#pragma once

#include <cstdint>

#include "common/scalar.h"
#include "common/simt.h"
#include "common/status.h"

namespace jaxsolve {

// Which entries define a Hermitian matrix. jaxsolve/dense/_hermitian.py holds the same numbers.
enum class Triangle : int32_t { kBoth = 0, kLower = 1, kUpper = 2 };

// The eigenvalues that are wanted, by their places in ascending order.
struct Subset {
  int first, count;
};

// A member that fails gets NaN outputs.
template <typename T>
struct Eigenproblems {
  const T* a;       // (batch, n, n)
  Real<T>* values;  // (batch, subset.count)
  T* vectors;       // (batch, n, subset.count), or null
  Status* status;   // (batch), or null
  int64_t batch;
  int n;
  Subset subset = {0, n};  // only `large_eigh` takes another
};

}  // namespace jaxsolve
