// A matrix in shared memory, padded with zeros to whole steps.
#pragma once

#include "device/stack.h"
#include "device/team.h"

namespace jaxsolve {

// The rows or columns that a thread works on at once.
inline constexpr int kStep = 16;

constexpr int padded(int n) { return round_up(n, kStep); }

// The multiples of `kStride` in a range. Each is pinned, or the compiler would give every row that
// the loop touches an address register of its own.
template <int kStride = kStep>
struct Steps {
  int first, last;

  struct Iterator {
    int value;
    JAXSOLVE_INLINE int operator*() const { return simt::pinned(value); }
    JAXSOLVE_INLINE void operator++() { value += kStride; }
    JAXSOLVE_INLINE bool operator!=(Iterator end) const { return value < end.value; }
  };
  JAXSOLVE_INLINE Iterator begin() const { return {first}; }
  JAXSOLVE_INLINE Iterator end() const { return {last}; }
};

template <typename T>
struct Tile {
  T* entries;
  int pitch;

  // An odd number of chunks, so that lanes can read a chunk of a row each without conflicts.
  static constexpr int pitch_for(int columns) { return padded(columns) + kChunkSize<T>; }
  static constexpr int size_for(int rows, int columns) { return padded(rows) * pitch_for(columns); }

  JAXSOLVE_INLINE T& at(int i, int j) const { return entries[i * pitch + j]; }
  JAXSOLVE_INLINE Chunk<T>& chunk(int i, int j) const {
    return reinterpret_cast<Chunk<T>&>(at(i, j));
  }
  JAXSOLVE_INLINE Tile from(int i, int j) const { return {&at(i, j), pitch}; }

  template <int kCount>
  JAXSOLVE_INLINE void read(int i, T (&values)[kCount]) const {
#pragma unroll
    for (int j = 0; j < kCount; j += kChunkSize<T>) {
      const Chunk<T> loaded = chunk(i, j);
#pragma unroll
      for (int c = 0; c < kChunkSize<T>; ++c) values[j + c] = loaded[c];
    }
  }

  template <int kCount>
  JAXSOLVE_INLINE void write(int i, const T (&values)[kCount]) const {
#pragma unroll
    for (int j = 0; j < kCount; j += kChunkSize<T>) {
      Chunk<T> stored;
#pragma unroll
      for (int c = 0; c < kChunkSize<T>; ++c) stored[c] = values[j + c];
      chunk(i, j) = stored;
    }
  }
};

// Calls `visit(i, j)` over a grid, with neighbouring threads of the block on neighbouring j.
template <typename Visit>
JAXSOLVE_INLINE void for_each_place(int rows, int columns, Visit visit) {
  const int bits = columns > 16 ? 5 : columns > 8 ? 4 : 3;
  const int top = simt::thread() >> bits, row_step = simt::threads() >> bits;
#pragma unroll 1
  for (int j = simt::thread() & ((1 << bits) - 1); j < columns; j += 1 << bits) {
#pragma unroll 4
    for (int i = top; i < rows; i += row_step) visit(i, j);
  }
}

template <typename T>
JAXSOLVE_INLINE bool has_whole_chunks(const Stack<T>& stack) {
  const uintptr_t first = reinterpret_cast<uintptr_t>(stack.data) / sizeof(T);
  return (first | stack.stride | stack.pitch | stack.columns) % kChunkSize<T> == 0;
}

// The entries of a stored matrix that are needed. The others may be copied, or zeroed.
enum class Part { kAll, kLower, kUpper };

// Starts copying a member to the tile, as `reading` sees it.
template <typename T>
JAXSOLVE_INLINE void stage(Tile<T> tile, Stack<const T> source, int64_t member,
                           Reading reading = Reading::kPlain, Part part = Part::kAll) {
  constexpr int kSize = kChunkSize<T>;
  const T* data = source.row(member, 0);
  const int rows = padded(source.rows), columns = padded(source.columns);
  const auto is_needed = [&](int i, int j, int count) {
    return i < source.rows && j < source.columns && (part != Part::kLower || j <= i) &&
           (part != Part::kUpper || j + count > i);
  };
  const auto entry = [&](int i, int j) { return data + (int64_t{i} * source.pitch + j); };
  if (reading == Reading::kPlain && has_whole_chunks(source)) {
    for_each_place(rows, columns / kSize, [&](int i, int chunk) {
      const int j = chunk * kSize;
      simt::copy_async<true>(&tile.chunk(i, j), reinterpret_cast<const Chunk<T>*>(entry(i, j)),
                             is_needed(i, j, kSize));
    });
  } else if (kIsComplex<T> && reading == Reading::kAdjoint) {
    for_each_place(rows, columns, [&](int i, int j) {
      tile.at(j, i) = is_needed(i, j, 1) ? conj(*entry(i, j)) : T(0);
    });
  } else {
    const int down = reading == Reading::kPlain ? tile.pitch : 1;
    const int across = reading == Reading::kPlain ? 1 : tile.pitch;
    for_each_place(rows, columns, [&](int i, int j) {
      simt::copy_async(tile.entries + i * down + j * across, entry(i, j), is_needed(i, j, 1));
    });
  }
}

JAXSOLVE_INLINE void await_tiles() {
  simt::await_copies();
  simt::sync_block();
}

}  // namespace jaxsolve
