// A product from global memory to the registers of a block of `kDown` x `kAcross` warps, a square
// for each.
#pragma once

#include "device/square_sums.h"

namespace jaxsolve {

// kLeft is kPlain or kAdjoint. A step of the depth is multiplied while the next one arrives.
template <typename T, Reading kLeft, int kDown, int kAcross>
class StagedProduct {
  static constexpr int kSize = kChunkSize<T>, kSideChunks = kSquareSide / kSize;
  static constexpr int kSlices = 2;
  static constexpr bool kLeftByRows = kLeft == Reading::kPlain;

 public:
  static constexpr int kRows = kDown * kSquareSide, kColumns = kAcross * kSquareSide;
  static constexpr int kThreads = kDown * kAcross * kWarpSize, kDepth = kSlices * kSliceDepth<T>;

  // The padding, and the order of `depth_row`, spread each read over all banks.
  struct Stage {
    Chunk<T> left[kLeftByRows ? kRows : kDepth]
                 [kLeftByRows ? 4 * kSlices + 4 / kSize : kDown * kSideChunks + 2];
    Chunk<T> right[kDepth][kAcross * kSideChunks + 1];
  };
  struct Stages {
    Stage turns[2];
  };

  // Where this warp's square starts.
  static JAXSOLVE_INLINE int top() { return thread() / kWarpSize / kAcross * kSquareSide; }
  static JAXSOLVE_INLINE int start() { return thread() / kWarpSize % kAcross * kSquareSide; }

  // Calls `work(subtract)`. Each `subtract(left, right)` takes left * right from the sums, to the
  // depth of `right`, and leaves the stages free. How the depth is cut up changes no bit.
  // Sums beyond the factors may become anything. A warp that `is_idle` only helps to fetch.
  template <typename Work>
  static JAXSOLVE_INLINE void update(SquareSums<T>& sums, Stages& stages, bool on_tensor_cores,
                                     bool is_idle, Work work) {
    const auto work_with = [&](auto multiply) {
      work([&](Corner<const T> left, Corner<const T> right) {
        for_each_stage(left, right, stages, is_idle, multiply);
      });
    };
    if (sizeof(Real<T>) == 8 || on_tensor_cores) {
      TensorSum<T> wide[4][8];
#pragma unroll
      for (int e = 0; e < 32; ++e)
        wide[e / 8][e % 8] = converted<TensorSum<T>>(sums.entries[e / 8][e % 8]);
      work_with([&](const Stage& stage) { subtract_by_warp(wide, stage); });
#pragma unroll
      for (int e = 0; e < 32; ++e) sums.entries[e / 8][e % 8] = converted<T>(wide[e / 8][e % 8]);
      return;
    }
    work_with([&](const Stage& stage) { subtract_by_lanes(sums, stage); });
  }

 private:
  static JAXSOLVE_INLINE unsigned thread() { return unsigned(simt::thread()) % kThreads; }

  template <typename Multiply>
  static JAXSOLVE_INLINE void for_each_stage(Corner<const T> left, Corner<const T> right,
                                             Stages& stages, bool is_idle, Multiply multiply) {
    const bool is_whole = left.has_whole_chunks() && right.has_whole_chunks();
    const auto fetch = [&](unsigned step) {
      Stage& stage = stages.turns[step % 2];
      const int depth = step * kDepth;
      if constexpr (kLeftByRows) {
        copy<kRows, kDepth, /*kByDepth=*/false>(left.from(0, depth), is_whole,
                                                [&](unsigned i) { return stage.left[i]; });
      } else {
        copy<kDepth, kRows, /*kByDepth=*/true>(
            left.from(depth, 0), is_whole, [&](unsigned k) { return stage.left[depth_row(k)]; });
      }
      copy<kDepth, kColumns, /*kByDepth=*/true>(
          right.from(depth, 0), is_whole, [&](unsigned k) { return stage.right[depth_row(k)]; });
    };
    const int steps = unsigned(right.rows + kDepth - 1) / kDepth;
#pragma unroll 1
    for (int step = -1; step < steps; ++step) {
      if (step >= 0) await_tiles();
      if (step + 1 < steps) fetch(step + 1);
      if (step >= 0 && !is_idle) multiply(stages.turns[step & 1]);
    }
    simt::sync_block();
  }

  // Depth d of each quarter of a slice lies beside that of the other quarters.
  static constexpr unsigned depth_row(unsigned k) {
    return k - k % kSliceDepth<T> + k % kSize * 4 + k / kSize % 4;
  }

  // Depths beyond the source are zero.
  template <int kHeight, int kWidth, bool kByDepth, typename RowAt>
  static JAXSOLVE_INLINE void copy(Corner<const T> source, bool is_whole, RowAt row_at) {
    const auto copy_by = [&](auto unit) {
      using Unit = decltype(unit);
      constexpr int kEach = sizeof(Unit) / sizeof(T), kPerRow = kWidth / kEach;
      constexpr int kRowStep = kThreads / kPerRow;
      static_assert(kRowStep > 0 && kHeight % kRowStep == 0);
      // Or the places of the rarer copies would be kept in registers too.
      const unsigned own = kEach == kSize ? thread() : unsigned(simt::pinned(thread())) % kThreads;
      const unsigned first = own / kPerRow, index = own % kPerRow;
      const Corner<const T> mine = source.from(first, index * kEach);
      const auto copy_row = [&](int i, bool exists) {
        const T* data = simt::advanced(mine.data, i, mine.pitch * unsigned{sizeof(T)});
        simt::copy_async</*kOnce=*/true>(reinterpret_cast<Unit*>(row_at(first + i)) + index,
                                         reinterpret_cast<const Unit*>(data), exists);
      };
      // A copy that may not exist takes five times the instructions.
      if (mine.columns > 0 && mine.rows > kHeight - kRowStep) {
#pragma unroll
        for (int i = 0; i < kHeight; i += kRowStep) copy_row(i, true);
      } else if (mine.columns > 0 || !kByDepth) {
#pragma unroll 1
        for (int i = 0; i < kHeight; i += kRowStep) copy_row(i, mine.columns > 0 && i < mine.rows);
      }
    };
    kSize == 1 || is_whole ? copy_by(Chunk<T>{}) : copy_by(T{});
  }

  static JAXSOLVE_INLINE void read_left(Chunk<T> (&rows)[4], const Stage& stage, int slice,
                                        int quarter) {
    if constexpr (kLeftByRows) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        rows[i] = stage.left[top() + SquareSums<T>::row(i)][4 * slice + quarter];
    } else {
      read_by_depth<T>(rows, unsigned(warp_lane()) / 4, [&](int d, unsigned line) {
        return stage.left[slice * kSliceDepth<T> + 4 * d + quarter][(top() + line) / kSize];
      });
    }
  }

  static JAXSOLVE_INLINE void read_right(Chunk<T> (&columns)[4], const Stage& stage, int slice,
                                         int quarter, int group) {
    read_by_depth<T>(columns, group, [&](int d, unsigned line) {
      return stage.right[slice * kSliceDepth<T> + 4 * d + quarter][(start() + line) / kSize];
    });
  }

  static JAXSOLVE_INLINE void subtract_by_warp(TensorSum<T> (&sums)[4][8], const Stage& stage) {
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      const int quarter = unsigned(warp_lane()) % 4;
      Chunk<T> rows[4], columns[4];
      read_left(rows, stage, slice, quarter);
      read_right(columns, stage, slice, quarter, given_group());
      subtract_slice<!kLeftByRows, T>(sums, rows, columns);
    }
  }

  static JAXSOLVE_INLINE void subtract_by_lanes(SquareSums<T>& sums, const Stage& stage) {
#pragma unroll 1
    for (unsigned part = 0; part < 4 * kSlices; ++part) {
      Chunk<T> rows[4], columns[4];
      read_left(rows, stage, part / 4, part % 4);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        read_right(columns, stage, part / 4, part % 4, 4 * half + unsigned(warp_lane()) % 4);
#pragma unroll
        for (int e = 0; e < 16 * kSize; ++e) {
          const int d = e / 16, i = e / 4 % 4, j = e % 4;
          T& sum = sums.entries[i][4 * half + j];
          sum = multiply_add(kLeftByRows ? -rows[i][d] : -conj(rows[i][d]), columns[j][d], sum);
        }
      }
    }
  }
};

}  // namespace jaxsolve
