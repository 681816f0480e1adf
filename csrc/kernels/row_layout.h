// Where a small linear system lives: its rows dealt round the lanes of a team, in registers, and
// a tile of shared memory that first stages the matrix and then collects the factor U.
#pragma once

#include <numeric>

#include "kernels/team.h"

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
  static constexpr int kPackSize = std::gcd<int, int>(N, 16 / sizeof(T));
  static constexpr int kPacks = N / kPackSize;
  using RowPack = Pack<T, kPackSize>;
  using Rows = T[kSlots][N];
  using Column = T[kSlots];

  static JAXSOLVE_INLINE int row(int slot) { return slot * kLanes + Lanes::lane(); }

  struct Matrix {
    // Rows, and matrices, lie an odd number of strides apart, which spreads them over the banks.
    static constexpr int kPitch = kPacks | 1;
    static constexpr int kStride = kLanes < 8 ? kLanes : 2;
    RowPack packs[(ceil_div(N * kPitch, kStride) | 1) * kStride];

    JAXSOLVE_INLINE RowPack& pack(int i, int p) { return packs[i * kPitch + p]; }
    JAXSOLVE_INLINE T& at(int i, unsigned j) { return pack(i, j / kPackSize)[j % kPackSize]; }

    // Moves the whole packs that cover columns [begin, end) of row i.
    JAXSOLVE_INLINE void read(int i, T (&values)[N], int begin, int end) {
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        if ((p + 1) * kPackSize <= begin || p * kPackSize >= end) continue;
        const RowPack loaded = pack(i, p);
#pragma unroll
        for (int q = 0; q < kPackSize; ++q) values[p * kPackSize + q] = loaded[q];
      }
    }

    JAXSOLVE_INLINE void write(int i, const T (&values)[N], int begin, int end) {
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        if ((p + 1) * kPackSize <= begin || p * kPackSize >= end) continue;
        RowPack stored;
#pragma unroll
        for (int q = 0; q < kPackSize; ++q) stored[q] = values[p * kPackSize + q];
        pack(i, p) = stored;
      }
    }
  };

  struct Tile {
    Matrix matrices[Lanes::kPerWarp];
    uint8_t pivot_rows[N][Lanes::kPerWarp];
    int16_t row_exponents[N][Lanes::kPerWarp];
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
  int source_rows[kSlots];        // the rows of b that this lane's rows of the factors belong to
  Real<T> source_scales[kSlots];  // what those rows were multiplied by

  JAXSOLVE_INLINE explicit TriangularFactors(typename Layout::Matrix& matrix) : upper(matrix) {}

  JAXSOLVE_INLINE void solve(typename Layout::Column& y) {
    solve_lower(y);
    solve_upper(y);
  }

 private:
  JAXSOLVE_INLINE void solve_lower(typename Layout::Column& y) {
#pragma unroll
    for (int k = 0; k < N - 1; ++k) {
      const T known = Lanes::broadcast(y[k / kLanes], k % kLanes);
#pragma unroll
      for (int slot = k / kLanes; slot < kSlots; ++slot) {
        if (Layout::row(slot) > k) y[slot] = multiply_add(-rows[slot][k], known, y[slot]);
      }
    }
  }

  JAXSOLVE_INLINE void solve_upper(typename Layout::Column& y) {
    constexpr int kPackSize = Layout::kPackSize;
    Divisor<T> diagonal;
    typename Layout::RowPack packs[kSlots];
#pragma unroll
    for (int k = N - 1; k >= 0; --k) {
      const int top = k / kLanes;
      if (k % kLanes == kLanes - 1) {
        diagonal = Divisor<T>(upper.at(Layout::row(top), Layout::row(top)));
      }
      const T known = Lanes::broadcast(diagonal.divide(y[top]), k % kLanes);
#pragma unroll
      for (int slot = 0; slot <= top; ++slot) {
        const int i = Layout::row(slot);
        if (k % kPackSize == kPackSize - 1) packs[slot] = upper.pack(i, k / kPackSize);
        if (i < k) y[slot] = multiply_add(-packs[slot][k % kPackSize], known, y[slot]);
      }
      if (Layout::row(top) == k) y[top] = known;
    }
  }
};

}  // namespace jaxsolve
