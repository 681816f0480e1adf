// The stages of `large_svd`. Each takes its scratch from an arena that the next may reuse.
#pragma once

#include "eigh/stages.h"
#include "svd/svd.h"

namespace jaxsolve {

// Each member's B, where 2^exponent A = U B J Q^H and J reverses the order. Row j holds the entries
// (j, j) and (j - 1, j). A member that is not finite has B = 0.
template <typename R>
using Bidiagonals = Tridiagonals<R>;

// What the singular vectors need besides. Any of it may be null.
template <typename T>
struct ForVectors {
  Reflectors<T> right;  // which come as zeros
  Stack<T> unit;        // A, scaled to unit size
};

template <typename T>
void bidiagonalize(simt::Stream stream, Arena arena, Stack<const T> a, const SvdPlan& plan,
                   const Bidiagonals<Real<T>>& result, const ForVectors<T>& kept);

// Writes the singular values of B in ascending order, and its right vectors as columns.
template <typename R>
void bidiagonal_vectors(simt::Stream stream, Arena arena, const Bidiagonals<R>& matrices, R* values,
                        R* vectors);

}  // namespace jaxsolve
