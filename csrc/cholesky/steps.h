// The two parts of finding `kStep` more rows of U, with a lane for each column.
#pragma once

#include "device/tensor_lines.h"
#include "triangular/substitution.h"

namespace jaxsolve {

// values -= u[:first, first:]^H x[:first], by a warp whose lanes have the first `width`
// columns of x. Their `kStep` rows from `first` on are overwritten.
template <typename T>
JAXSOLVE_INLINE void subtract_earlier_by_warp(T (&values)[kStep], Tile<T> u, Tile<T> x, int width,
                                              int first) {
  constexpr int kSize = kChunkSize<T>;
  if (first == 0) return;
  simt::sync_warp();
  const int g = unsigned(warp_lane()) / 4, t = unsigned(warp_lane()) % 4;
  TensorSum<T> sums[2][8] = {};
#pragma unroll 1
  for (int k = t; k - t < first; k += kSliceDepth<T>) {
    Chunk<T> left[2], right[4];
#pragma unroll
    for (int d = 0; d < 2 * kSize; ++d)
      left[d % 2][d / 2] = u.at(k + d / 2 * 4, first + g + d % 2 * 8);
    read_by_depth<T>(right, given_group(),
                     [&](int d, int j) { return x.chunk(k + 4 * d, j < width ? j : 0); });
    subtract_slice</*kConjugate=*/true, T>(sums, left, right);
  }
#pragma unroll
  for (int e = 0; e < 16; e += kSize) {
    Chunk<T> chunk;
#pragma unroll
    for (int c = 0; c < kSize; ++c) chunk[c] = converted<T>(sums[e / 8][e % 8 + c]);
    const int j = column_of_sum<T>(e % 8);
    if (j < width) x.chunk(first + g + e / 8 * 8, j) = chunk;
  }
  simt::sync_warp();
  if (warp_lane() >= width) return;
#pragma unroll
  for (int r = 0; r < kStep; ++r) values[r] = values[r] + x.at(first + r, warp_lane());
}

// The same by each thread for its column, without tensor cores.
template <typename T>
JAXSOLVE_INLINE void subtract_earlier(T (&values)[kStep], Tile<T> u, TileColumn<T> x, int first) {
#pragma unroll 4
  for (int k = 0; k < first; ++k) {
    T row[kStep];
    u.from(0, first).read(k, row);
#pragma unroll
    for (int r = 0; r < kStep; ++r) values[r] = multiply_add(-conj(row[r]), x.get(k), values[r]);
  }
}

// Subtracts entry r's part from the later entries. `block` is U's, from the step's diagonal on.
template <typename T>
JAXSOLVE_INLINE void pass_down(T (&values)[kStep], Tile<T> block, int r) {
  constexpr int kSize = kChunkSize<T>;
#pragma unroll
  for (int j = 0; j < kStep; j += kSize) {
    if (j + kSize <= r + 1) continue;
    const Chunk<T> entries = block.chunk(r, j);
#pragma unroll
    for (int c = 0; c < kSize; ++c) {
      if (j + c > r) values[j + c] = multiply_add(-conj(entries[c]), values[r], values[j + c]);
    }
  }
}

// values <- block^-H values, for the block of u from (`first`, `first`) on.
template <typename T, typename U>
JAXSOLVE_INLINE void divide_by_block(T (&values)[kStep], Tile<T> u, const Divisor<U>* diagonal,
                                     int first) {
#pragma unroll
  for (int r = 0; r < kStep; ++r) {
    values[r] = diagonal[first + r].divide(values[r]);
    pass_down(values, u.from(first, first), r);
  }
}

}  // namespace jaxsolve
