// Where a small linear system lives: its rows dealt round the lanes of a team, in registers, and
// a tile of shared memory that first stages the matrix and then collects the factor U.
#pragma once

#include "device/lines.h"
#include "device/team_tile.h"

namespace jaxsolve {

// A matrix of lower order than N is padded with the identity.
template <typename T, int N, int kTeamLanes>
struct RowLayout {
  static_assert(N % kTeamLanes == 0);
  using Scalar = T;
  using Lanes = Team<kTeamLanes>;
  static constexpr int kOrder = N;
  static constexpr int kLanes = kTeamLanes;
  static constexpr int kSlots = N / kLanes;  // rows in each lane
  using Matrix = TeamTile<T, N, N, kLanes>;
  using RowPack = typename Matrix::RowPack;
  static constexpr int kPackSize = Matrix::kPackSize;
  using Rows = T[kSlots][N];
  using Column = T[kSlots];

  static JAXSOLVE_INLINE int row(int slot) { return slot * kLanes + Lanes::lane(); }
  static JAXSOLVE_INLINE Lines<kSlots> lines(int n) { return {{kLanes}, n}; }

  struct Tile {
    Matrix matrices[Lanes::kPerWarp];
    uint8_t pivot_rows[N][Lanes::kPerWarp];
    int16_t exponents[2][N][Lanes::kPerWarp];  // of the rows and the columns, if they were scaled
  };
};

// L, with a unit diagonal, in registers, and U in the tile: what both factorisations leave.
template <typename Layout>
struct TriangularFactors {
  using T = typename Layout::Scalar;
  using Lanes = typename Layout::Lanes;
  static constexpr int N = Layout::kOrder, kLanes = Layout::kLanes, kSlots = Layout::kSlots;

  typename Layout::Matrix& upper;
  typename Layout::Rows rows;

  JAXSOLVE_INLINE explicit TriangularFactors(typename Layout::Matrix& matrix) : upper(matrix) {}

  // Columns after the first are probes. Their rough entries act as a slightly changed diagonal.
  static JAXSOLVE_INLINE T broadcast(int column, T value, int source) {
    return column == 0 ? Lanes::broadcast(value, source) : Lanes::rough_broadcast(value, source);
  }

  template <int kCount>
  JAXSOLVE_INLINE void solve_lower(T (&y)[kCount][kSlots]) {
#pragma unroll
    for (int k = 0; k < N - 1; ++k) {
#pragma unroll
      for (int c = 0; c < kCount; ++c) {
        T(&column)[kSlots] = y[c];
        const T known = broadcast(c, column[k / kLanes], k % kLanes);
#pragma unroll
        for (int slot = k / kLanes; slot < kSlots; ++slot) {
          if (slot > k / kLanes || Layout::row(slot) > k)
            column[slot] = multiply_add(-rows[slot][k], known, column[slot]);
        }
      }
    }
  }

  // With the transposes of U and then of L, which must be in the tile too.
  JAXSOLVE_INLINE void solve_transposed(T (&y)[kSlots]) {
    Divisor<T> diagonal;
#pragma unroll
    for (int k = 0; k < N; ++k) {
      const int top = k / kLanes;
      if (k % kLanes == 0) diagonal = Divisor<T>(upper.at(Layout::row(top), Layout::row(top)));
      const T known = Lanes::broadcast(diagonal.divide(y[top]), k % kLanes);
#pragma unroll
      for (int slot = top; slot < kSlots; ++slot) {
        const int i = Layout::row(slot);
        if (slot > top || i > k) y[slot] = multiply_add(-upper.at(k, i), known, y[slot]);
      }
      if (k % kLanes == kLanes - 1) y[top] = diagonal.divide(y[top]);
    }
#pragma unroll
    for (int k = N - 1; k > 0; --k) {
      const int top = k / kLanes;
      const T known = Lanes::broadcast(y[top], k % kLanes);
#pragma unroll
      for (int slot = 0; slot <= top; ++slot) {
        const int i = Layout::row(slot);
        if (slot < top || i < k) y[slot] = multiply_add(-upper.at(k, i), known, y[slot]);
      }
    }
  }

  template <int kCount>
  JAXSOLVE_INLINE void solve_upper(T (&y)[kCount][kSlots]) {
    constexpr int kPackSize = Layout::kPackSize;
    Divisor<T> diagonal;
    const auto divide = [&](int c, T value) {
      return c == 0 ? diagonal.divide(value) : diagonal.estimate(value);
    };
    typename Layout::RowPack packs[kSlots];
#pragma unroll
    for (int k = N - 1; k >= 0; --k) {
      const int top = k / kLanes;
      if (k % kLanes == kLanes - 1) {
        diagonal = Divisor<T>(upper.at(Layout::row(top), Layout::row(top)));
      }
#pragma unroll
      for (int slot = 0; slot <= top; ++slot) {
        if (k % kPackSize == kPackSize - 1)
          packs[slot] = upper.pack(Layout::row(slot), k / kPackSize);
      }
#pragma unroll
      for (int c = 0; c < kCount; ++c) {
        const T known = broadcast(c, divide(c, y[c][top]), k % kLanes);
#pragma unroll
        for (int slot = 0; slot <= top; ++slot) {
          if (slot < top || Layout::row(slot) < k) {
            y[c][slot] = multiply_add(-packs[slot][k % kPackSize], known, y[c][slot]);
          }
        }
        // No later step changes a lane's entry, so all of a slot's are divided at once.
        if (k % kLanes == 0) y[c][top] = divide(c, y[c][top]);
      }
    }
  }
};

}  // namespace jaxsolve
