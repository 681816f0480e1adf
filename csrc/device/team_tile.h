// One team's matrix in shared memory, and a warp's copies between such tiles and global memory.
#pragma once

#include <numeric>

#include "device/stack.h"
#include "device/team.h"

namespace jaxsolve {

template <typename T, int kHeight, int kWidth, int kLanes>
struct TeamTile {
  static constexpr int kRows = kHeight, kColumns = kWidth;
  static constexpr int kPackSize = std::gcd<int, int>(kColumns, 16 / sizeof(T));
  static constexpr int kPacks = kColumns / kPackSize;
  using RowPack = Pack<T, kPackSize>;

  // Rows, and matrices, lie an odd number of strides apart, which spreads them over the banks.
  static constexpr int kPitch = kPacks | 1;
  static constexpr int kStride = kLanes < 8 ? kLanes : 2;
  RowPack packs[(ceil_div(kRows * kPitch, kStride) | 1) * kStride];

  JAXSOLVE_INLINE RowPack& pack(int i, int p) { return packs[i * kPitch + p]; }
  JAXSOLVE_INLINE T& at(int i, unsigned j) { return pack(i, j / kPackSize)[j % kPackSize]; }

  // One more row, in the padding of the others.
  struct SpareRow {};
  JAXSOLVE_INLINE RowPack& pack(SpareRow, int p) {
    static_assert(kPitch > kPacks && kRows >= kPacks);
    return pack(p, kPacks);
  }

  // Moves the whole packs that cover columns [begin, end) of row i.
  template <typename Row>
  JAXSOLVE_INLINE void read(Row i, T (&values)[kColumns], int begin, int end) {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      if ((p + 1) * kPackSize <= begin || p * kPackSize >= end) continue;
      const RowPack loaded = pack(i, p);
#pragma unroll
      for (int q = 0; q < kPackSize; ++q) values[p * kPackSize + q] = loaded[q];
    }
  }

  template <typename Row>
  JAXSOLVE_INLINE void write(Row i, const T (&values)[kColumns], int begin, int end) {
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

// Calls `copy(in_tile, in_stack, exists)` with pointers to each `kCount` scalars of the tiles.
template <int kCount, typename Matrix, int kTeams, typename T, typename Copy>
JAXSOLVE_INLINE void pair_units(Matrix (&tiles)[kTeams], Stack<T> stack, int64_t first_item,
                                int split_bits, Copy copy) {
  using Unit = Pack<std::remove_const_t<T>, kCount>;
  using Stored = std::conditional_t<std::is_const_v<T>, const Unit, Unit>;
  const unsigned height = stack.rows, units = unsigned(stack.columns) / kCount;
  for_each_entry<Matrix::kRows, Matrix::kColumns / kCount, kTeams>([&](int team, unsigned j) {
    const int64_t member = (first_item + team) >> split_bits;
    Stored* column = reinterpret_cast<Stored*>(stack.data) + (member * (height * units) + j);
    const unsigned rows = member < stack.count && j < units ? height : 0;
    return [=, &tiles](unsigned i) {
      copy(reinterpret_cast<Unit*>(&tiles[team].at(i, j * kCount)), column + i * units, i < rows);
    };
  });
}

// The stack is contiguous. 2^split_bits teams in a row take the same member.
template <typename Matrix, int kTeams, typename T, typename Copy>
JAXSOLVE_INLINE void pair_entries(Matrix (&tiles)[kTeams], Stack<T> stack, int64_t first_item,
                                  int split_bits, Copy copy) {
  if (stack.columns % Matrix::kPackSize == 0 &&
      reinterpret_cast<uintptr_t>(stack.data) % sizeof(typename Matrix::RowPack) == 0) {
    pair_units<Matrix::kPackSize>(tiles, stack, first_item, split_bits, copy);
  } else {
    pair_units<1>(tiles, stack, first_item, split_bits, copy);
  }
}

// Starts copying the warp's matrices to its tiles, padded with zeros.
template <typename Matrix, int kTeams, typename T>
JAXSOLVE_INLINE void stage_matrices(Matrix (&tiles)[kTeams], Stack<const T> source,
                                    int64_t first_item, int split_bits = 0) {
  pair_entries(tiles, source, first_item, split_bits, [](auto* tile, auto* stored, bool exists) {
    simt::copy_async(tile, stored, exists);
  });
}

template <typename Matrix, int kTeams, typename T>
JAXSOLVE_INLINE void store_matrices(Matrix (&tiles)[kTeams], Stack<T> target,
                                    int64_t first_member) {
  simt::sync_warp();
  pair_entries(tiles, target, first_member, 0, [](auto* tile, auto* stored, bool exists) {
    if (exists) *stored = *tile;
  });
  simt::sync_warp();
}

// Fills a team's tile with NaN, if it `has_failed`.
template <typename T, int kRows, int kColumns, int kLanes>
JAXSOLVE_INLINE void spoil_tile(TeamTile<T, kRows, kColumns, kLanes>& tile, bool has_failed) {
  simt::sync_warp();
#pragma unroll 1
  for (int i = Team<kLanes>::lane(); has_failed && i < kRows * kColumns; i += kLanes) {
    tile.at(i / kColumns, i % kColumns) = not_a_number<T>();
  }
}

}  // namespace jaxsolve
