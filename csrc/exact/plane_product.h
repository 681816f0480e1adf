// A matrix of bytes times a matrix of 32-bit words, on the INT8 tensor cores.
//
// The words are held as four planes of bytes, which are four columns to the tensor cores. A matrix
// of residues can be the left operand as it lies in memory, if the other is spread by
// `store_multiples`.
#pragma once

#include "exact/modulus.h"

namespace jaxsolve {

inline constexpr int kWordPlanes = 4;
// Depths are multiples of this many bytes, and the first signed row of this many rows.
inline constexpr int kSlabBytes = 64;
inline constexpr int kMaxTileRows = 32;
// One warp's 32-bit sums hold this many products of bytes, and at least 8 warps share a longer sum.
inline constexpr int kMaxWarpDepth = 1 << 15;
inline constexpr int kMaxDepth = 8 * kMaxWarpDepth;

struct PlaneOperands {
  const uint8_t* left;   // rows x depth
  const uint8_t* right;  // columns x kWordPlanes x depth
  int64_t rows, columns;
  int depth;
  int64_t first_signed_row;  // left's bytes are unsigned before it
};

// Makes `residue` the k-th entry of a right operand's column, whose planes are `words` long. Byte i
// of a word on the left then meets 256^i times the residue.
JAXSOLVE_INLINE void store_multiples(const Modulus& modulus, uint32_t residue, uint32_t* column,
                                     int64_t words, int64_t k) {
  uint32_t planes[kWordPlanes] = {};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t multiple = i == 0 ? residue : modulus.reduce(uint64_t{residue} << 8 * i);
#pragma unroll
    for (int p = 0; p < kWordPlanes; ++p) planes[p] |= (multiple >> 8 * p & 0xff) << 8 * i;
  }
#pragma unroll
  for (int p = 0; p < kWordPlanes; ++p) column[p * words + k] = planes[p];
}

// A tile is kDown x kAcross fragments of 16 x 2 results. kSplit warps share its depth, and each
// keeps the loads of kInFlight slabs in flight.
template <int Down, int Across, int Split, int Warps, int InFlight>
struct Tiling {
  static constexpr int kDown = Down, kAcross = Across, kSplit = Split, kInFlight = InFlight;
  static constexpr int kRows = 16 * kDown, kColumns = 2 * kAcross, kFragments = kDown * kAcross;
  static constexpr int kThreads = Warps * kWarpSize, kTilesPerBlock = Warps / kSplit;
  static_assert(kMaxTileRows % kRows == 0 && (kSplit == 1 || kTilesPerBlock == 1));
};

// This warp's tile, and the place of this lane's result in each of its fragments.
template <typename Tiles>
struct TilePlace {
  int64_t first_row, first_column;

  JAXSOLVE_INLINE TilePlace(const PlaneOperands& operands, int64_t block) {
    const int64_t tile = block * Tiles::kTilesPerBlock + warp_in_block() / Tiles::kSplit;
    const int64_t tiles_down = ceil_div(operands.rows, Tiles::kRows);
    first_row = tile % tiles_down * Tiles::kRows;
    first_column = tile / tiles_down * Tiles::kColumns;
  }

  JAXSOLVE_INLINE int64_t row(int fragment) const {
    return first_row + fragment % Tiles::kDown * 16 + warp_lane() % 2 * 8 + warp_lane() / 4;
  }
  JAXSOLVE_INLINE int64_t column(int fragment) const {
    return first_column + fragment / Tiles::kDown * 2 + warp_lane() / 2 % 2;
  }
  JAXSOLVE_INLINE bool within(const PlaneOperands& operands, int fragment) const {
    return row(fragment) < operands.rows && column(fragment) < operands.columns;
  }
};

struct alignas(16) SlabQuarter {
  uint32_t words[4];
};

// Operands go from memory straight to registers. The order of a sum is free, so a lane may take any
// 16 bytes of a slab, provided that it takes the same ones on both sides.
template <typename Tiles, bool kSigned>
JAXSOLVE_INLINE void accumulate_tile(const PlaneOperands& operands, TilePlace<Tiles> place,
                                     int32_t (&sums)[Tiles::kFragments][4]) {
  const auto [first_row, first_column] = place;
  const int part = warp_in_block() % Tiles::kSplit;
  const int line = warp_lane() / 4, quarter = warp_lane() % 4;
  const auto start_of = [&](const uint8_t* matrix, int64_t row) {
    return reinterpret_cast<const SlabQuarter*>(matrix + row * operands.depth) + quarter;
  };
  // Past an edge, the last row or column is read again, and the result is dropped.
  const SlabQuarter *left_rows[2 * Tiles::kDown], *right_rows[Tiles::kAcross];
#pragma unroll
  for (int i = 0; i < 2 * Tiles::kDown; ++i) {
    left_rows[i] = start_of(operands.left, std::min(first_row + 8 * i + line, operands.rows - 1));
  }
#pragma unroll
  for (int j = 0; j < Tiles::kAcross; ++j) {
    const int64_t column = std::min(first_column + 2 * j + line / 4, operands.columns - 1);
    right_rows[j] = start_of(operands.right, column * kWordPlanes + line % 4);
  }

  const int slabs = operands.depth / kSlabBytes;
  for (int first = part; first < slabs; first += Tiles::kSplit * Tiles::kInFlight) {
    SlabQuarter left[Tiles::kInFlight][2 * Tiles::kDown] = {};
    SlabQuarter right[Tiles::kInFlight][Tiles::kAcross] = {};
#pragma unroll
    for (int s = 0; s < Tiles::kInFlight; ++s) {
      const int slab = first + s * Tiles::kSplit;
      if (s > 0 && slab >= slabs) continue;
#pragma unroll
      for (int i = 0; i < 2 * Tiles::kDown; ++i) left[s][i] = left_rows[i][4 * slab];
#pragma unroll
      for (int j = 0; j < Tiles::kAcross; ++j) right[s][j] = right_rows[j][4 * slab];
    }
#pragma unroll
    for (int half = 0; half < 2 * Tiles::kInFlight; ++half) {
      const int s = half / 2, word = half % 2 * 2;
#pragma unroll
      for (int f = 0; f < Tiles::kFragments; ++f) {
        const int i = f % Tiles::kDown, j = f / Tiles::kDown;
        simt::multiply_bytes<kSigned>(sums[f], left[s][2 * i].words + word,
                                      left[s][2 * i + 1].words + word, right[s][j].words + word);
      }
    }
  }
}

// Two neighbouring lanes hold the four planes of two results. The even one takes the upper row's.
JAXSOLVE_INLINE int64_t join_planes(const int32_t (&sums)[4]) {
  const int64_t upper = sums[0] + int64_t{sums[1]} * 256, lower = sums[2] + int64_t{sums[3]} * 256;
  const bool odd = warp_lane() % 2;
  const int64_t theirs = simt::shuffle_xor(odd ? upper : lower, 1);
  return odd ? theirs + lower * 65536 : upper + theirs * 65536;
}

// Calls `finish(modulus, row, column, value)` for each entry in one block's part of the product.
template <typename Tiles, typename Finish>
JAXSOLVE_INLINE void multiply_part(const PlaneOperands& operands, int64_t block, Modulus modulus,
                                   const Finish& finish) {
  const int lane = warp_lane(), part = warp_in_block() % Tiles::kSplit;
  const TilePlace<Tiles> place(operands, block);
  if (place.first_column >= operands.columns) return;

  int32_t sums[Tiles::kFragments][4] = {};
  if (place.first_row >= operands.first_signed_row) {
    accumulate_tile<Tiles, true>(operands, place, sums);
  } else {
    accumulate_tile<Tiles, false>(operands, place, sums);
  }

  const auto finish_fragment = [&](int f, int64_t value) {
    if (place.within(operands, f)) finish(modulus, place.row(f), place.column(f), value);
  };
  if constexpr (Tiles::kSplit == 1) {
#pragma unroll
    for (int f = 0; f < Tiles::kFragments; ++f) finish_fragment(f, join_planes(sums[f]));
  } else {
    auto& parts = simt::shared<int64_t[Tiles::kFragments][Tiles::kSplit][kWarpSize]>();
#pragma unroll
    for (int f = 0; f < Tiles::kFragments; ++f) parts[f][part][lane] = join_planes(sums[f]);
    simt::sync_block();
    for (int f = part; f < Tiles::kFragments; f += Tiles::kSplit) {
      int64_t value = 0;
#pragma unroll
      for (int p = 0; p < Tiles::kSplit; ++p) value += parts[f][p][lane];
      finish_fragment(f, value);
    }
  }
}

template <typename Tiles, typename Finish>
__global__ void __launch_bounds__(Tiles::kThreads)
    plane_product_kernel(PlaneOperands operands, const Modulus* modulus, Finish finish) {
  multiply_part<Tiles>(operands, simt::block(), *modulus, finish);
}

template <typename Tiles>
constexpr int64_t count_tiles(const PlaneOperands& operands) {
  return ceil_div(operands.rows, Tiles::kRows) * ceil_div(operands.columns, Tiles::kColumns);
}

template <typename Tiles, typename Kernel, typename... Args>
void launch_tiles(Kernel kernel, simt::Stream stream, const PlaneOperands& operands, Args... args) {
  simt::launch(kernel, ceil_div(count_tiles<Tiles>(operands), Tiles::kTilesPerBlock),
               Tiles::kThreads, stream, operands, args...);
}

// For many columns.
template <typename Finish>
void plane_product(simt::Stream stream, const PlaneOperands& operands, const Modulus* modulus,
                   Finish finish) {
  using Deep = Tiling<2, 8, 8, 8, 1>;
  using Wide = Tiling<2, 8, 1, 4, 1>;
  constexpr int kTilesThatFillTheGpu = 1024, kShallow = 2 * kSlabBytes;
  const bool needs_no_split =
      count_tiles<Wide>(operands) >= kTilesThatFillTheGpu || operands.depth <= kShallow;
  const auto run = [&](auto tiles) {
    using Tiles = decltype(tiles);
    launch_tiles<Tiles>(plane_product_kernel<Tiles, Finish>, stream, operands, modulus, finish);
  };
  if (needs_no_split && operands.depth <= kMaxWarpDepth) {
    run(Wide{});
  } else {
    run(Deep{});
  }
}

}  // namespace jaxsolve
