// Small kernels that fill the gaps between the vendor's routines. Matrices are column-major.
#pragma once

#include <cstdint>

#include "common/simt.h"

namespace jaxsolve {

// pointers[i] = base + i * stride_bytes
void fill_pointers(simt::Stream stream, void** pointers, void* base, int64_t stride_bytes,
                   int64_t count);

template <typename From, typename To>
void convert_indices(simt::Stream stream, const From* from, To* to, int64_t count);

// Writes NaN to the first entry of each member whose `info` is not zero.
template <typename T>
void mark_failures(simt::Stream stream, T* members, int64_t stride, const int* info, int64_t batch);

// b <- Q b or Q^H b, for the Q that geqrf left in each m x n matrix: a batched ormqr.
template <typename T>
void apply_reflectors(simt::Stream stream, const T* qr, const T* tau, T* b, int64_t batch, int m,
                      int n, int64_t columns, bool adjoint);

}  // namespace jaxsolve
