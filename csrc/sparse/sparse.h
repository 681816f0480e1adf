// Sparse kernels. Every index is trusted: jaxsolve/sparse/_pattern.py has checked it.
#pragma once

#include <cstdint>
#include <vector>

#include "device/scalar.h"
#include "device/simt.h"

namespace jaxsolve {

// Compressed rows, each with its columns in ascending order.
struct Pattern {
  const int32_t *offsets, *columns;
  int64_t rows, entries;
};

// A batch of matrices with one pattern. Their values follow each other.
template <typename T>
struct SparseStack {
  Pattern pattern;
  T* values;
  int64_t batch;
};

// y = A x, for `sides` vectors of `width` entries to each member.
template <typename T>
void multiply_vectors(simt::Stream stream, SparseStack<const T> a, int64_t width, int64_t sides,
                      const T* x, T* y);

// The entries of left * right^T that lie in the result's pattern.
template <typename T>
void multiply_rows(simt::Stream stream, SparseStack<const T> left, SparseStack<const T> right,
                   SparseStack<T> result);

// Consecutive levels that take one launch. The widest has `width` rows.
struct LevelRun {
  int32_t first, end, width;
};

// Rows grouped so that no entry joins two of one level, and earlier rows have lower levels.
struct Levels {
  const int32_t *offsets, *rows;
  const int32_t* diagonal;  // the place of each row's diagonal entry
};

// Overwrites each matrix with its incomplete L D U, where L and U have unit diagonals.
template <typename T>
void factor_incompletely(simt::Stream stream, SparseStack<T> a, Levels levels,
                         const std::vector<LevelRun>& runs);

// Overwrites `sides` vectors to each member with (L D U)^-1 x.
template <typename T>
void substitute_by_levels(simt::Stream stream, SparseStack<const T> factors, Levels levels,
                          const std::vector<LevelRun>& runs, int64_t sides, T* x);

struct Comparison {
  int64_t differences;  // the words that are not the reference's
  int64_t fingerprint;  // of the words alone
};

// Adds to `result`, which is on the device.
void compare_words(simt::Stream stream, const uint32_t* words, const uint32_t* reference,
                   int64_t count, Comparison* result);

}  // namespace jaxsolve
