// A square of 32 x 32 sums in a warp's registers, as the tensor cores hold them.
#pragma once

#include "device/corner.h"
#include "device/tensor_lines.h"
#include "device/tile.h"

namespace jaxsolve {

inline constexpr int kSquareSide = 32;

template <typename T>
struct SquareSums {
  static constexpr int kSize = kChunkSize<T>;

  T entries[4][8] = {};

  static JAXSOLVE_INLINE int row(int i) { return line_of_group<T>(unsigned(warp_lane()) / 4, i); }
  static JAXSOLVE_INLINE int column(int j) { return column_of_sum<T>(j); }

  // Calls `visit(row, column, entry)`.
  template <typename Visit>
  JAXSOLVE_INLINE void for_each(Visit visit) {
#pragma unroll
    for (int e = 0; e < 32; ++e) visit(row(e / 8), column(e % 8), entries[e / 8][e % 8]);
  }

  // What lies beyond the source is zero.
  JAXSOLVE_INLINE void load(Corner<const T> source) {
    read(source, [](T& entry, T given) { entry = given; });
  }

  JAXSOLVE_INLINE void add(Corner<const T> source) {
    read(source, [](T& entry, T given) { entry = entry + given; });
  }

  JAXSOLVE_INLINE void load_adjoint(Corner<const T> source) {
    with_reader(source, [&](auto fetch) {
#pragma unroll
      for (int j = 0; j < 8; ++j) {
#pragma unroll
        for (int i = 0; i < 4; i += kSize) {
          const Chunk<T> chunk =
              fetch(source.from(column(j), 0).data, row(i), column(j) < source.rows);
#pragma unroll
          for (int c = 0; c < kSize; ++c) entries[i + c][j] = conj(chunk[c]);
        }
      }
    });
  }

  JAXSOLVE_INLINE void store(Corner<T> target) const {
    const auto for_each_chunk = [&](auto write) {
#pragma unroll
      for (int e = 0; e < 32; e += kSize) {
        const Corner<T> place = target.from(row(e / 8), column(e % 8));
        Chunk<T> chunk;
#pragma unroll
        for (int c = 0; c < kSize; ++c) chunk[c] = entries[e / 8][e % 8 + c];
        if (place.rows > 0 && place.columns > 0) write(place, chunk);
      }
    };
    if (target.has_whole_chunks()) {
      return for_each_chunk([](Corner<T> place, Chunk<T> chunk) {
        *reinterpret_cast<Chunk<T>*>(place.data) = chunk;
      });
    }
    for_each_chunk([](Corner<T> place, Chunk<T> chunk) {
#pragma unroll
      for (int c = 0; c < kSize; ++c) {
        if (c < place.columns) place.data[c] = chunk[c];
      }
    });
  }

  JAXSOLVE_INLINE void store_whole(Tile<T> tile) const {
#pragma unroll
    for (int e = 0; e < 32; e += kSize) {
      Chunk<T> chunk;
#pragma unroll
      for (int c = 0; c < kSize; ++c) chunk[c] = entries[e / 8][e % 8 + c];
      tile.chunk(row(e / 8), column(e % 8)) = chunk;
    }
  }

 private:
  template <typename Take>
  JAXSOLVE_INLINE void read(Corner<const T> source, Take take) {
    with_reader(source, [&](auto fetch) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const bool exists = row(i) < source.rows;
        const T* data = source.from(row(i), 0).data;
#pragma unroll
        for (int j = 0; j < 8; j += kSize) {
          const Chunk<T> chunk = fetch(data, column(j), exists);
#pragma unroll
          for (int c = 0; c < kSize; ++c) take(entries[i][j + c], chunk[c]);
        }
      }
    });
  }

  // Calls `work(fetch)`, where `fetch(row, j, exists)` gives the chunk from column j on.
  template <typename Work>
  static JAXSOLVE_INLINE void with_reader(Corner<const T> source, Work work) {
    if (source.has_whole_chunks()) {
      return work([&](const T* row, int j, bool exists) {
        Chunk<T> chunk = {};
        if (exists && j < source.columns) chunk = reinterpret_cast<const Chunk<T>&>(row[j]);
        return chunk;
      });
    }
    work([&](const T* row, int j, bool exists) {
      Chunk<T> chunk;
#pragma unroll
      for (int c = 0; c < kSize; ++c)
        chunk[c] = exists && j + c < source.columns ? row[j + c] : T(0);
      return chunk;
    });
  }
};

}  // namespace jaxsolve
