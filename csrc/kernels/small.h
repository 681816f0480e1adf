// Kernels that take a matrix from input to answer without workspace, at the orders in the table of
// each small_*.cu. All arrays are contiguous and row-major. A problem that fails gets NaN outputs.
#pragma once

#include "kernels/eigenproblems.h"

namespace jaxsolve {

// Each matrix serves `problems` blocks of right-hand sides, which succeed or fail separately.
template <typename T>
struct SmallSystems {
  const T* a;      // (batch, n, n)
  const T* b;      // (batch, problems, n, columns)
  T* x;            // as b
  Status* status;  // (batch, problems), or null
  int64_t batch, problems, columns;
  int n;
};

// One team's matrix. A team past the end of the batch has zeros on the chip, and the last matrix
// here.
template <typename T>
struct SmallMember {
  const T* a;
  int n;
  bool exists;
};

template <typename T>
void small_posv(simt::Stream stream, const SmallSystems<T>& systems, Triangle triangle,
                Checks checks);

template <typename T>
void small_gesv(simt::Stream stream, const SmallSystems<T>& systems, bool transpose, Checks checks);

template <typename T>
void small_eigh(simt::Stream stream, const Eigenproblems<T>& problems, Triangle triangle);

}  // namespace jaxsolve
