// The lower triangle of a Hermitian matrix as 32 x 32 tiles.
//
// Tiles follow each other row by row, and those on the diagonal are whole. A lane has 8 rows by 4
// columns of a tile, which is stored so that the lanes' 16-byte accesses lie side by side.
#pragma once

#include "device/team.h"

namespace jaxsolve {

inline constexpr int kTile = 32;
inline constexpr int kLaneRows = 8, kLaneColumns = 4, kLanesAcross = kTile / kLaneColumns;

constexpr int tiles_along(int length) { return unsigned(length + kTile - 1) / kTile; }
constexpr int tiles_before_row(int tile_row) { return unsigned(tile_row * (tile_row + 1)) / 2; }
constexpr int count_tiles(int n) { return tiles_before_row(tiles_along(n)); }

template <typename T>
struct SquareTile {
  static constexpr int kChunk = kChunkSize<T>, kChunksPerRow = kLaneColumns / kChunk;
  using Row = Pack<T, kLaneColumns>;

  Pack<T, kChunk> chunks[kLaneRows][kChunksPerRow][kWarpSize];

  static JAXSOLVE_INLINE int first_row() {
    return unsigned(warp_lane()) / kLanesAcross * kLaneRows;
  }
  static JAXSOLVE_INLINE int first_column() {
    return unsigned(warp_lane()) % kLanesAcross * kLaneColumns;
  }

  JAXSOLVE_INLINE const Chunk<T>& chunk_at(unsigned i, unsigned j) const {
    const unsigned lane = i / kLaneRows * kLanesAcross + j / kLaneColumns;
    return chunks[i % kLaneRows][j % kLaneColumns / kChunk][lane];
  }

  JAXSOLVE_INLINE Row load(int r) const {
    Row row;
#pragma unroll
    for (int part = 0; part < kChunksPerRow; ++part) {
      const auto chunk = chunks[r][part][warp_lane()];
#pragma unroll
      for (int c = 0; c < kChunk; ++c) row[part * kChunk + c] = chunk[c];
    }
    return row;
  }

  JAXSOLVE_INLINE void store(int r, const Row& row) {
#pragma unroll
    for (int part = 0; part < kChunksPerRow; ++part) {
      Pack<T, kChunk> chunk;
#pragma unroll
      for (int c = 0; c < kChunk; ++c) chunk[c] = row[part * kChunk + c];
      chunks[r][part][warp_lane()] = chunk;
    }
  }
};

template <int kCount, typename T>
JAXSOLVE_INLINE Pack<T, kCount> load_pack(const T* first) {
  return *reinterpret_cast<const Pack<T, kCount>*>(first);
}

template <typename T>
JAXSOLVE_INLINE T from_partner(T value, int mask) {
  if constexpr (kIsComplex<T>) {
    return {simt::shuffle_xor(value.re, mask), simt::shuffle_xor(value.im, mask)};
  } else {
    return simt::shuffle_xor(value, mask);
  }
}

// Sums each of the values over kCount lanes, kSpacing apart. The i-th of them gets the i-th sum.
template <int kSpacing, typename T, int kCount>
JAXSOLVE_INLINE T sum_and_scatter(Pack<T, kCount> values) {
#pragma unroll
  for (int half = kCount / 2; half > 0; half /= 2) {
    const bool upper = warp_lane() & half * kSpacing;
#pragma unroll
    for (int i = 0; i < half; ++i) {
      const T kept = upper ? values[i + half] : values[i];
      values[i] = kept + from_partner(upper ? values[i] : values[i + half], half * kSpacing);
    }
  }
  return values[0];
}

}  // namespace jaxsolve
