// Products on the tensor cores for doubles, which floats use too.
//
// Those for halves and TF32 round towards zero. In a strongly correlated matrix that adds up to
// about n / 9 eps in the least eigenvalue, which hides a singular matrix from the checks.
#pragma once

#include "device/team.h"

namespace jaxsolve {

template <typename T>
bool uses_tensor_cores() {
  return sizeof(Real<T>) == 8 || simt::current_device().has_fast_doubles;
}

template <typename T>
using TensorSum = std::conditional_t<kIsComplex<T>, Complex<double>, double>;

// A product goes by slices of its depth, of which each of a line's four lanes has a chunk.
template <typename T>
inline constexpr int kSliceDepth = 4 * kChunkSize<T>;

// sums -= left * right, or conj(left) * right, for one slice. The lanes 4 g to 4 g + 3 give `kRows`
// rows and four columns. In `sums[i][4 e + j]` lane 4 g + t has row i of its own, and column j of
// the lanes from 4 (2 t + e) on.
template <bool kConjugate, typename T, int kRows>
JAXSOLVE_INLINE void subtract_slice(TensorSum<T> (&sums)[kRows][8], const Chunk<T> (&left)[kRows],
                                    const Chunk<T> (&right)[4]) {
  const auto add = [&](auto of_sum, auto of_left, auto of_right) {
#pragma unroll
    for (int e = 0; e < kChunkSize<T> * 2 * kRows; ++e) {
      const int d = e / (2 * kRows), i = e % (kRows / 2) * 2, j = e / (kRows / 2) % 4;
      double four[4];
#pragma unroll
      for (int c = 0; c < 4; ++c) four[c] = of_sum(sums[i + c / 2][c % 2 * 4 + j]);
      simt::multiply_doubles(four, of_left(left[i][d]), of_left(left[i + 1][d]),
                             of_right(right[j][d]));
#pragma unroll
      for (int c = 0; c < 4; ++c) of_sum(sums[i + c / 2][c % 2 * 4 + j]) = four[c];
    }
  };
  if constexpr (kIsComplex<T>) {
    const auto re = [](auto& x) -> auto& { return x.re; };
    const auto im = [](auto& x) -> auto& { return x.im; };
    add(re, re, [](T x) { return -x.re; });
    add(im, re, [](T x) { return -x.im; });
    add(re, im, [](T x) { return kConjugate ? -x.im : x.im; });
    add(im, im, [](T x) { return kConjugate ? x.re : -x.re; });
  } else {
    const auto itself = [](auto& x) -> auto& { return x; };
    add(itself, itself, [](T x) { return -x; });
  }
}

// A strip has 32 lines, in eight groups of four. Each chunk of lines belongs to the next group.
template <typename T>
constexpr int line_of_group(int group, int i) {
  constexpr int kSize = kChunkSize<T>;
  return (i / kSize * 8 + group) * kSize + i % kSize;
}

// The group of columns that a lane gives. Its sums are then for the groups t and 4 + t.
JAXSOLVE_INLINE int given_group() {
  const unsigned g = unsigned(warp_lane()) / 4;
  return g % 2 * 4 + g / 2;
}

// The column of a lane's `sums[i][j]`.
template <typename T>
JAXSOLVE_INLINE int column_of_sum(int j) {
  return line_of_group<T>(j / 4 * 4 + unsigned(warp_lane()) % 4, j % 4);
}

// Reads a group's lines from factors that are stored a depth to a row. `at(d, line)` is the chunk
// from that line on, at the lane's depth d.
template <typename T, typename At>
JAXSOLVE_INLINE void read_by_depth(Chunk<T> (&lines)[4], int group, At at) {
  constexpr int kSize = kChunkSize<T>;
#pragma unroll
  for (int d = 0; d < kSize; ++d) {
#pragma unroll
    for (int i = 0; i < 4; i += kSize) {
      const Chunk<T> chunk = at(d, line_of_group<T>(group, i));
#pragma unroll
      for (int c = 0; c < kSize; ++c) lines[i + c][d] = chunk[c];
    }
  }
}

}  // namespace jaxsolve
