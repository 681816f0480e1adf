// Solves with a triangle. No operand is empty.
#pragma once

#include "device/limits.h"
#include "device/scalar.h"
#include "device/simt.h"
#include "device/stack.h"
#include "device/workspace.h"

namespace jaxsolve {

template <typename T>
struct Triangular {
  Stack<const T> matrices;
  bool upper;  // the triangle that is stored
  Reading reading;
  bool unit_diagonal;

  constexpr bool runs_backward() const { return upper == (reading == Reading::kPlain); }

  constexpr T at(int64_t member, int i, int j) const {
    if (reading == Reading::kPlain) return matrices.row(member, i)[j];
    T entry = matrices.row(member, j)[i];
    if constexpr (kIsComplex<T>) entry.im = reading == Reading::kAdjoint ? -entry.im : entry.im;
    return entry;
  }
};

// by_teams.cu: x <- T^-1 x.

inline constexpr int kMaxTeamOrder = 16;

template <typename T>
void substitute_by_teams(simt::Stream stream, Triangular<T> triangular, Stack<T> x);

// kernels.cu: the same for larger triangles.

inline constexpr int kMaxLeafOrder = 64;

// A thread takes a column.
template <typename T>
void substitute_leaf(simt::Stream stream, Triangular<T> triangular, Stack<T> x);

// Reads the triangle once for each `kChainColumns` columns, at any order. With `only`, it
// leaves the other members alone.
template <typename T>
void substitute_chain(simt::Stream stream, const Workspace& workspace, Triangular<T> triangular,
                      Stack<T> x, const bool* only = nullptr);

// A row of `signs` takes the place of the first ones.
template <typename T>
void write_identity(simt::Stream stream, Stack<T> x, Stack<const Real<T>> signs = {});

// driver.cc: the same for any size.

template <typename T>
void substitute(simt::Stream stream, const Workspace& workspace, Triangular<T> triangular,
                Stack<T> x);

// For many columns. If x `is_lower`, it holds zeros to the right of the diagonal that ends in its
// last column.
template <typename T>
void substitute_by_halves(simt::Stream stream, Triangular<T> triangular, Stack<T> x,
                          bool is_lower = false);

template <typename T>
void invert_unit_lower(simt::Stream stream, Stack<const T> lower, Stack<T> x);

}  // namespace jaxsolve
