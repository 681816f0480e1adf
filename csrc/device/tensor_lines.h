// Products on the tensor cores that are as accurate in each term as the scalar type is.
//
// A float is the sum of two TF32 numbers to within its last bit. Unlike halves, those have a
// float's range, so graded matrices need no scaling. Only below 2^-112 does a term lose digits, and
// within 2^-12 of overflow it gives NaN.
#pragma once

#include "device/scaling.h"
#include "device/team.h"

namespace jaxsolve {

// A product goes by slices of its depth, of which each of a line's four lanes has a chunk.
template <typename T>
inline constexpr int kSliceDepth = 4 * kChunkSize<T>;

// A lane's part of one row of a left factor, or column of a right one.
template <typename R>
struct TensorLine;

template <>
struct TensorLine<double> {
  Chunk<double> entries;

  TensorLine() = default;
  JAXSOLVE_INLINE explicit TensorLine(Chunk<double> given) : entries(given) {}

  JAXSOLVE_INLINE void subtract_from(double (&sums)[4], const TensorLine& upper,
                                     const TensorLine& lower) const {
#pragma unroll
    for (int d = 0; d < 2; ++d)
      simt::multiply_doubles(sums, upper.entries[d], lower.entries[d], -entries[d]);
  }
};

template <>
struct TensorLine<float> {
  Chunk<float> high, low;

  TensorLine() = default;
  JAXSOLVE_INLINE explicit TensorLine(Chunk<float> given) {
#pragma unroll
    for (int d = 0; d < 4; ++d) {
      high[d] = from_bits((to_bits(given[d]) + 0x1000) & 0xffffe000);
      low[d] = given[d] - high[d];
    }
  }

  // The tensor cores round towards zero, so their sums are short and end with the large terms.
  JAXSOLVE_INLINE void subtract_from(float (&sums)[4], const TensorLine& upper,
                                     const TensorLine& lower) const {
    float piece[4] = {};
    const auto add = [&](const Chunk<float>& of_upper, const Chunk<float>& of_lower,
                         const Chunk<float>& own) {
#pragma unroll
      for (int d = 0; d < 4; d += 2)
        simt::multiply_short_floats(piece, &of_upper[d], &of_lower[d], &own[d]);
    };
    add(upper.low, lower.low, high);
    add(upper.high, lower.high, low);
    add(upper.high, lower.high, high);
#pragma unroll
    for (int c = 0; c < 4; ++c) sums[c] -= piece[c];
  }
};

// A complex line is a real one of twice the depth.
template <typename T>
JAXSOLVE_INLINE TensorLine<Real<T>> tensor_line(Chunk<T> entries) {
  Chunk<Real<T>> parts;
  std::memcpy(&parts, &entries, sizeof parts);
  return TensorLine<Real<T>>(parts);
}

// sums -= left * right, or conj(left) * right, for one slice. The lanes 4 g to 4 g + 3 give `kRows`
// rows and four columns. In `sums[i][4 e + j]` lane 4 g + t has row i of its own, and column j of
// the lanes from 4 (2 t + e) on.
template <bool kConjugate, typename T, int kRows>
JAXSOLVE_INLINE void subtract_slice(T (&sums)[kRows][8], const Chunk<T> (&left)[kRows],
                                    const Chunk<T> (&right)[4]) {
  using R = Real<T>;
  TensorLine<R> rows[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) rows[i] = tensor_line<T>(left[i]);
  // `adapt` turns an entry of `right` into the pair that gives this part of the sums.
  const auto subtract_part = [&](auto part, auto adapt) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      Chunk<T> adapted;
#pragma unroll
      for (int d = 0; d < kChunkSize<T>; ++d) adapted[d] = adapt(right[j][d]);
      const TensorLine<R> column = tensor_line<T>(adapted);
#pragma unroll
      for (int i = 0; i < kRows; i += 2) {
        R four[4];
#pragma unroll
        for (int c = 0; c < 4; ++c) four[c] = part(sums[i + c / 2][c % 2 * 4 + j]);
        column.subtract_from(four, rows[i], rows[i + 1]);
#pragma unroll
        for (int c = 0; c < 4; ++c) part(sums[i + c / 2][c % 2 * 4 + j]) = four[c];
      }
    }
  };
  if constexpr (kIsComplex<T>) {
    subtract_part([](T& x) -> R& { return x.re; }, [](T x) { return kConjugate ? x : conj(x); });
    subtract_part([](T& x) -> R& { return x.im; },
                  [](T x) { return T(x.im, kConjugate ? -x.re : x.re); });
  } else {
    subtract_part([](T& x) -> R& { return x; }, [](T x) { return x; });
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
