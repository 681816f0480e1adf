// The products between the panels of a factorisation: ours where they are faster, or cuBLAS's.
#pragma once

#include "device/simt.h"
#include "device/stack.h"

namespace jaxsolve {

// result <- result - left right.
template <typename T>
void subtract_product(simt::Stream stream, Stack<const T> left, Stack<const T> right,
                      Stack<T> result);

// result <- left^H right, for a whole `result`. A long sum is taken in pieces if that leaves less
// of the GPU idle, for which `scratch` must have `scratch_for_pieces` entries.
template <typename T>
void adjoint_product(simt::Stream stream, Stack<const T> left, Stack<const T> right,
                     Stack<T> result, T* scratch);

// For all products up to this size.
template <typename T>
int64_t scratch_for_pieces(int64_t batch, int rows, int columns, int depth);

}  // namespace jaxsolve
