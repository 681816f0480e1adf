// A warp's passes over the tiles that it owns.
//
// A block keeps its first tiles, which are needed longest, in shared memory. Passes alternate in
// direction, so that each begins with those of the others that the last left in the caches.
#pragma once

#include "eigh/reduction_layout.h"

namespace jaxsolve {

// The indices `first`, first + 2^bits, and so on.
struct CyclicRange {
  int first, bits;

  JAXSOLVE_INLINE int count_below(int limit) const {
    return (limit - first + (1 << bits) - 1) >> bits;
  }

  // There must be at least one.
  template <typename Visit>
  JAXSOLVE_INLINE void for_each_below(int limit, bool backwards, Visit visit) const {
    const int last = first + ((limit - 1 - first) >> bits << bits);
    const int step = backwards ? -(1 << bits) : 1 << bits, end = (backwards ? first : last) + step;
    int index = backwards ? last : first;
#pragma unroll 1
    do {
      visit(index);
    } while ((index += step) != end);
  }
};

// The same in all lanes, and known by the compiler to be so.
template <int kWarpBits>
JAXSOLVE_INLINE int uniform_warp() {
  return kWarpBits == 0 ? 0 : simt::shuffle(warp_in_block(), 0, kWarpSize);
}

template <typename T, int kWarpBits>
class WarpShare {
 public:
  JAXSOLVE_INLINE WarpShare(SquareTile<T>* tiles, T* arrays, const ReductionLayout& layout,
                            WorkerGrid blocks, int rank)
      : tiles_(tiles), arrays_(arrays), layout_(layout), blocks_(blocks) {
    constexpr WorkerGrid kWarps(kWarpBits);
    const int warp = uniform_warp<kWarpBits>(), row = blocks.row_of(rank),
              column = blocks.column_of(rank);
    rows_ = {row + (kWarps.row_of(warp) << blocks.row_bits), blocks.row_bits + kWarps.row_bits};
    columns_ = {column + (kWarps.column_of(warp) << blocks.column_bits),
                blocks.column_bits + kWarps.column_bits};
    if (rows_.first < columns_.first)
      rows_.first += 1 << rows_.bits;  // that row has none of its tiles
    tiles_in_first_row_ = CyclicRange{column, blocks.column_bits}.count_below(row + 1);
    first_row_ = simt::pinned(SquareTile<T>::first_row());
    first_column_ = simt::pinned(SquareTile<T>::first_column());
    row_sum_ = simt::pinned(layout.row_sums + kWarps.column_of(warp) * kTile + warp_lane());
    column_sum_ = simt::pinned(layout.column_sums + kWarps.row_of(warp) * kTile + first_column_ +
                               first_row_ / kLaneRows);
  }

  // Replaces each entry by `change(entry)`, and brings the tiles that stay on chip there.
  template <typename Change>
  JAXSOLVE_INLINE void load(int order, Change change) {
    for_each_tile(order, [&](Place place, int, int) {
      constexpr int kRowsAtOnce = std::min<int>(kLaneRows, 64 / sizeof(T));
#pragma unroll 1
      for (int top = 0; top < kLaneRows; top += kRowsAtOnce) {
        typename SquareTile<T>::Row rows[kRowsAtOnce];
#pragma unroll
        for (int r = 0; r < kRowsAtOnce; ++r) rows[r] = place.in_memory->load(top + r);
#pragma unroll
        for (int r = 0; r < kRowsAtOnce; ++r) {
#pragma unroll
          for (int c = 0; c < kLaneColumns; ++c) rows[r][c] = change(rows[r][c]);
          place.store(top + r, rows[r], true);
        }
      }
    });
  }

  // Multiplies by the panel's z, which is zero from `order` on. The tiles' products are stored in
  // the row sums, and their adjoints' are added to the column sums.
  JAXSOLVE_INLINE void multiply(int order) {
    constexpr WorkerGrid kWarps(kWarpBits);
    for_each_row(order, [&](int i) {
      constexpr bool kKeepsZ = sizeof(T) <= 8;  // or else the registers would not suffice
      const T* z_of_rows = arrays_ + (i * layout_.panel_stride + first_row_);
      const auto z_down = load_pack<kLaneRows>(z_of_rows);
      Pack<T, kLaneRows> down = {};
      for_each_in_row(i, [&](Place place, int j) {
        const auto z_across =
            load_pack<kLaneColumns>(arrays_ + (j * layout_.panel_stride + first_column_));
        T& total = arrays_[column_sum_ + (j >> blocks_.column_bits) * (kWarps.rows() * kTile)];
        const T earlier = total;
        Pack<T, kLaneColumns> across = {};
#pragma unroll
        for (int r = 0; r < kLaneRows; ++r) {
          const auto entries = place.current->load(r);
          const T z = kKeepsZ ? z_down[r] : z_of_rows[r];
#pragma unroll
          for (int c = 0; c < kLaneColumns; ++c) {
            down[r] = multiply_add(entries[c], z_across[c], down[r]);
            across[c] = multiply_add(conj(entries[c]), z, across[c]);
          }
        }
        const T sum = sum_and_scatter<kLanesAcross>(across);
        total = earlier + (j == i ? T(0) : sum);
      });
      arrays_[row_sum_ + (i >> blocks_.row_bits) * (kWarps.columns() * kTile)] =
          sum_and_scatter<1>(down);
    });
  }

  // Subtracts v w^H + w v^H for each of the panel's first `count` pairs. Rows from `order` on
  // are left alone, since a slower block may still be reading them.
  JAXSOLVE_INLINE void subtract_pairs(int order, int count) {
    constexpr int kRowsAtOnce = 32 / sizeof(T);
    for_each_tile(order, [&](Place place, int i, int j) {
      const bool is_in_next_panel = (i + 1) * kTile > order - count;
#pragma unroll 1
      for (int top = 0; top < kLaneRows; top += kRowsAtOnce) {
        typename SquareTile<T>::Row rows[kRowsAtOnce];
#pragma unroll
        for (int r = 0; r < kRowsAtOnce; ++r) rows[r] = place.current->load(top + r);
        const T* down = arrays_ + (i * layout_.panel_stride + kTile + first_row_ + top);
        const T* across = arrays_ + (j * layout_.panel_stride + kTile + first_column_);
#pragma unroll 1
        for (int pair = 0; pair < count; ++pair, down += 2 * kTile, across += 2 * kTile) {
#pragma unroll
          for (int side = 0; side < 2; ++side) {
            const auto left = load_pack<kRowsAtOnce>(down + side * kTile);
            const auto right = load_pack<kLaneColumns>(across + (1 - side) * kTile);
#pragma unroll
            for (int r = 0; r < kRowsAtOnce; ++r) {
#pragma unroll
              for (int c = 0; c < kLaneColumns; ++c)
                rows[r][c] = multiply_add(-left[r], conj(right[c]), rows[r][c]);
            }
          }
        }
#pragma unroll
        for (int r = 0; r < kRowsAtOnce; ++r) {
          if (i * kTile + first_row_ + top + r < order)
            place.store(top + r, rows[r], is_in_next_panel);
        }
      }
    });
  }

 private:
  // Rows to be reflected are read from memory, so a tile on chip is written there too in time.
  struct Place {
    SquareTile<T>*current, *in_memory;

    JAXSOLVE_INLINE void store(int r, const typename SquareTile<T>::Row& row,
                               bool everywhere) const {
      current->store(r, row);
      if (everywhere && current != in_memory) in_memory->store(r, row);
    }
  };

  template <typename Visit>
  JAXSOLVE_INLINE void for_each_row(int order, Visit visit) {
    backwards_ = !backwards_;
    if (rows_.first * kTile < order) rows_.for_each_below(tiles_along(order), backwards_, visit);
  }

  template <typename Visit>
  JAXSOLVE_INLINE void for_each_in_row(int i, Visit visit) const {
    SquareTile<T>* const on_chip = reinterpret_cast<SquareTile<T>*>(arrays_ + layout_.end);
    const int own_row = i >> blocks_.row_bits, growth = blocks_.row_bits - blocks_.column_bits;
    const int own_before =
        (tiles_before_row(own_row - 1) << growth) + own_row * tiles_in_first_row_;
    SquareTile<T>* const row = tiles_ + tiles_before_row(i);
    columns_.for_each_below(i + 1, backwards_, [&](int j) {
      const int own = own_before + (j >> blocks_.column_bits);
      visit(Place{own < layout_.tiles ? on_chip + own : row + j, row + j}, j);
    });
  }

  template <typename Visit>
  JAXSOLVE_INLINE void for_each_tile(int order, Visit visit) {
    for_each_row(
        order, [&](int i) { for_each_in_row(i, [&](Place place, int j) { visit(place, i, j); }); });
  }

  SquareTile<T>* const tiles_;
  T* const arrays_;
  const ReductionLayout& layout_;
  const WorkerGrid blocks_;
  CyclicRange rows_, columns_;
  int tiles_in_first_row_;                               // of the block's
  int first_row_, first_column_, row_sum_, column_sum_;  // this lane's
  bool backwards_ = false;
};

}  // namespace jaxsolve
