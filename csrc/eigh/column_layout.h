// Where a small eigenproblem lives: in shared memory, by columns, a pack of rows to each lane.
#pragma once

#include "device/team.h"

namespace jaxsolve {

// Row j of a real symmetric tridiagonal matrix: the entries (j, j) and (j, j - 1).
template <typename R>
struct alignas(2 * sizeof(R)) TridiagonalRow {
  R diagonal, coupling;
};

// One team's view of its warp's tile. Rows and columns from n on hold zeros.
template <typename T, int N, int kTeamLanes>
class ColumnLayout {
 public:
  using Scalar = T;
  using Lanes = Team<kTeamLanes>;
  static constexpr int kOrder = N;
  static constexpr int kLanes = kTeamLanes;
  static constexpr int kRows = ceil_div(N, kLanes);  // rows in each lane
  // The reduction takes this many columns or rows at a time, and loads them all before storing any,
  // since the compiler may not move a load across a store. Where a strip overruns, v is zero.
  static constexpr int kStrip = N > kWarpSize ? (kRows < 4 ? 2 * kRows : kRows)
                                : kRows * sizeof(T) < 16 && N >= 16 ? 16
                                                                    : 4;
  static_assert(N % kStrip == 0);
  // The lanes past a lone team's last row keep their zeros in one spare column, to save room.
  static constexpr int kBusyLanes = kLanes < kWarpSize ? kWarpSize : ceil_div(N, kRows);
  static constexpr bool kHasSpare = kBusyLanes < kWarpSize;
  static constexpr int kStoredRows = kRows * std::min(kLanes, kBusyLanes);
  using RowBits = std::conditional_t<(N > kWarpSize), uint64_t, unsigned>;
  using RowPack = Pack<T, kRows>;
  using Row = TridiagonalRow<Real<T>>;

  // The teams' arrays interleave, so that teams at different indices use different banks.
  struct Tile {
    RowPack columns[N + kHasSpare][kBusyLanes + 1];
    // Each of these is dead before the next is written.
    union {
      struct {
        RowPack update[kWarpSize];
        T reflector_scales[N][Lanes::kPerWarp];
      } reduction;
      Row settled[N + 2][Lanes::kPerWarp];  // the last two are only ever prefetched
    };
    union {
      Row swept[N][Lanes::kPerWarp];
      uint8_t sorted_columns[N][Lanes::kPerWarp];
    };
    bool failed[Lanes::kPerWarp];

    JAXSOLVE_INLINE T& at(int team, unsigned i, int j) {
      return columns[j][team * kLanes + i / kRows][i % kRows];
    }
  };

  JAXSOLVE_INLINE ColumnLayout(Tile& tile, int order) : n(order), tile_(tile) {
    if (is_idle()) my_rows(0) = {};
  }

  const int n;

  static JAXSOLVE_INLINE int row(int r) { return Lanes::lane() * kRows + r; }

  static JAXSOLVE_INLINE RowPack unit_column(int j) {
    RowPack unit;
#pragma unroll
    for (int r = 0; r < kRows; ++r) unit[r] = T(row(r) == j ? 1 : 0);
    return unit;
  }

  JAXSOLVE_INLINE T& at(int i, int j) const { return tile_.at(Lanes::index(), i, j); }
  JAXSOLVE_INLINE RowPack& my_rows(int j) const {
    return is_idle() ? tile_.columns[N][warp_lane() - kBusyLanes] : tile_.columns[j][warp_lane()];
  }
  JAXSOLVE_INLINE RowPack* rows_from(unsigned i, int j) const {
    return &tile_.columns[j][Lanes::index() * kLanes + i / kRows];
  }

  JAXSOLVE_INLINE RowPack& my_update() const { return tile_.reduction.update[warp_lane()]; }
  JAXSOLVE_INLINE RowPack* update_from(unsigned i) const {
    return &tile_.reduction.update[Lanes::index() * kLanes + i / kRows];
  }
  JAXSOLVE_INLINE T& reflector_scale(int k) const {
    return tile_.reduction.reflector_scales[k][Lanes::index()];
  }

  JAXSOLVE_INLINE Row& swept(int j) const { return tile_.swept[j][Lanes::index()]; }
  JAXSOLVE_INLINE Row& settled(int j) const { return tile_.settled[j][Lanes::index()]; }

 private:
  static JAXSOLVE_INLINE bool is_idle() { return kHasSpare && warp_lane() >= kBusyLanes; }

  Tile& tile_;
};

// Matrices are scaled so that their largest entry is near 2^kExponent: as high as sums of squares
// allow, which leaves the most room below.
template <typename R>
struct WorkingRange {
  static constexpr int kExponent = Limits<R>::max_exponent / 2 - 16;
  // A shorter vector's sum of squares may have lost digits to underflow. It is negligible.
  static constexpr R kLeastLength = std::is_same_v<R, float> ? 0x1p-51 : 0x1p-485;
  static constexpr R kLeastSquare = kLeastLength * kLeastLength;
};

}  // namespace jaxsolve
