// Solving with a triangle in shared memory: by a thread for each column, or by a warp for each.
#pragma once

#include "device/tile.h"

namespace jaxsolve {

template <typename T>
struct TileTriangle {
  Tile<T> tile;
  const Divisor<T>* diagonal;
  bool unit_diagonal;
};

// Gives each row of the tile its divisor. Rows of padding get 1.
template <typename T>
JAXSOLVE_INLINE void invert_diagonal(Tile<T> tile, int n, Divisor<T>* diagonal) {
  for (int i = simt::thread(); i < padded(n); i += simt::threads()) {
    diagonal[i] = Divisor<T>::of_any_size(i < n ? tile.at(i, i) : T(1));
  }
}

// A column that reads as zero past its end.
template <typename T>
class Column {
 public:
  JAXSOLVE_INLINE Column(T* data, int pitch, int length)
      : data_(data), byte_pitch_(pitch * unsigned{sizeof(T)}), length_(length) {}

  JAXSOLVE_INLINE std::remove_const_t<T> get(unsigned i) const {
    return i < length_ ? at(i) : T(0);
  }
  JAXSOLVE_INLINE void set(unsigned i, T value) const {
    if (i < length_) at(i) = value;
  }

  JAXSOLVE_INLINE Column<const T> read_only() const {
    return {data_, int(byte_pitch_ / sizeof(T)), int(length_)};
  }

 private:
  // One instruction, so that the compiler does not keep addresses in registers.
  JAXSOLVE_INLINE T& at(unsigned i) const { return *simt::advanced(data_, i, byte_pitch_); }

  T* data_;
  unsigned byte_pitch_, length_;
};

// A column of a tile, which needs no such test.
template <typename T>
struct TileColumn {
  Tile<T> tile;
  int j;

  JAXSOLVE_INLINE T get(int i) const { return tile.at(i, j); }
  JAXSOLVE_INLINE void set(int i, T value) const { tile.at(i, j) = value; }
};

template <typename T, int kCount, typename Source>
JAXSOLVE_INLINE void load_step(T (&values)[kCount], const Source& source, int first) {
#pragma unroll
  for (int r = 0; r < kCount; ++r) values[r] = source.get(first + r);
}

template <typename T, int kCount, typename Target>
JAXSOLVE_INLINE void store_step(const T (&values)[kCount], const Target& target, int first) {
#pragma unroll
  for (int r = 0; r < kCount; ++r) target.set(first + r, values[r]);
}

// values -= rows[:, begin:end] x[begin:end]
template <typename T, typename Known>
JAXSOLVE_INLINE void subtract_known(T (&values)[kStep], Tile<T> rows, const Known& x, int begin,
                                    int end) {
  constexpr int kAtOnce = std::min(kStep, 4 * kChunkSize<T>);
#pragma unroll 1
  for (const int k : Steps<kAtOnce>{begin, end}) {
    T known[kAtOnce];
    load_step(known, x, k);
#pragma unroll
    for (int j = 0; j < kAtOnce; j += kChunkSize<T>) {
#pragma unroll
      for (int r = 0; r < kStep; ++r) {
        const Chunk<T> entries = rows.chunk(r, k + j);
#pragma unroll
        for (int c = 0; c < kChunkSize<T>; ++c) {
          values[r] = multiply_add(-entries[c], known[j + c], values[r]);
        }
      }
    }
  }
}

// Substitutes through one square block. `finish(r, value)` takes care of the diagonal.
template <bool kBackward, typename T, int kCount, typename Finish>
JAXSOLVE_INLINE void substitute_block(T (&values)[kCount], Tile<T> block, Finish finish) {
  const auto in_turn = [](int i, int count) { return kBackward ? count - 1 - i : i; };
  constexpr int kSize = kChunkSize<T>;
#pragma unroll
  for (int step = 0; step < kCount; ++step) {
    const int r = in_turn(step, kCount);
#pragma unroll
    for (int earlier = 0; earlier < kCount; earlier += kSize) {
      if (earlier >= step) continue;
      const int j = in_turn(earlier / kSize, kCount / kSize) * kSize;
      const Chunk<T> entries = block.chunk(r, j);
#pragma unroll
      for (int turn = 0; turn < kSize; ++turn) {
        const int c = in_turn(turn, kSize);
        if (earlier + turn < step) values[r] = multiply_add(-entries[c], values[j + c], values[r]);
      }
    }
    values[r] = finish(r, values[r]);
  }
}

template <bool kBackward, typename T>
JAXSOLVE_INLINE void solve_step(T (&values)[kStep], TileTriangle<T> triangle, int first) {
  substitute_block<kBackward>(values, triangle.tile.from(first, first), [&](int r, T value) {
    return triangle.unit_diagonal ? value : triangle.diagonal[first + r].divide(value);
  });
}

// x <- T^-1 b by one thread, where b and x may be the same column.
template <bool kBackward, typename T, typename Source, typename Target>
JAXSOLVE_INLINE void substitute_column(TileTriangle<T> triangle, int n, const Source& b,
                                       const Target& x) {
  const int end = padded(n);
#pragma unroll 1
  for (const int done : Steps<>{0, end}) {
    const int first = kBackward ? end - kStep - done : done;
    const Tile<T> rows = triangle.tile.from(first, 0);
    T values[kStep];
    load_step(values, b, first);
    subtract_known(values, rows, x, kBackward ? first + kStep : 0, kBackward ? end : first);
    solve_step<kBackward>(values, triangle, first);
    store_step(values, x, first);
  }
}

// The product of row i with a vector in shared memory, over whole steps.
template <typename T>
JAXSOLVE_INLINE T row_times(Tile<T> tile, int i, const T* x, int begin, int end) {
  T sums[4] = {};
#pragma unroll 1
  for (const int k : Steps<>{begin, end}) {
#pragma unroll
    for (int j = 0; j < kStep; j += kChunkSize<T>) {
      const Chunk<T> entries = tile.chunk(i, k + j);
      const Chunk<T> known = reinterpret_cast<const Chunk<T>&>(x[k + j]);
#pragma unroll
      for (int c = 0; c < kChunkSize<T>; ++c) {
        sums[(j + c) % 4] = multiply_add(entries[c], known[c], sums[(j + c) % 4]);
      }
    }
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// x <- T^-1 x by one warp, for a padded vector in shared memory.
template <bool kBackward, typename T>
JAXSOLVE_INLINE void substitute_vector(TileTriangle<T> triangle, int n, T* x) {
  const int end = padded(n), last = (end - 1) / kWarpSize * kWarpSize;
#pragma unroll 1
  for (int done = 0; done < end; done += kWarpSize) {
    const int first = kBackward ? last - done : done, count = std::min(+kWarpSize, end - first);
    const int lane = std::min(warp_lane(), count - 1), i = first + lane;
    simt::sync_warp();
    T value = x[i] - row_times(triangle.tile, i, x, kBackward ? first + count : 0,
                               kBackward ? end : first);
    const Divisor<T> diagonal = triangle.diagonal[i];
#pragma unroll 1
    for (const int half : Steps<>{0, count}) {
      const int start = kBackward ? count - kStep - half : half;
      T entries[kStep];
      triangle.tile.from(0, first + start).read(i, entries);
#pragma unroll
      for (int turn = 0; turn < kStep; ++turn) {
        const int c = kBackward ? kStep - 1 - turn : turn;
        // Every later step waits for this one, so it does without the quotient's last bit.
        const T known = Team<kWarpSize>::broadcast(
            triangle.unit_diagonal ? value : diagonal.estimate(value), start + c);
        const bool waits = kBackward ? lane - start < c : lane - start > c;
        if (waits) value = multiply_add(-entries[c], known, value);
      }
    }
    simt::sync_warp();
    if (warp_lane() < count) x[i] = triangle.unit_diagonal ? value : diagonal.divide(value);
  }
  simt::sync_warp();
}

}  // namespace jaxsolve
