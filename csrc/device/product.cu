#include "device/product_job.h"

namespace jaxsolve {
namespace {

// kLines rows of the left factor or columns of the right one, at one strip's depth, as they lie in
// memory. A row's chunks are permuted so that the lanes' reads fall in different banks.
template <typename T, int kLines, bool kLinesAreRows, bool kIsRight>
struct Slab {
  static constexpr int kSize = kChunkSize<T>, kDepth = kStripDepth<T>;
  static constexpr int kRows = kLinesAreRows ? kLines : kDepth;
  static constexpr int kChunksPerRow = (kLinesAreRows ? kDepth : kLines) / kSize;

  Chunk<T> chunks[kRows][kChunksPerRow];

  JAXSOLVE_INLINE Chunk<T>& at(unsigned row, unsigned chunk) {
    const unsigned group = row / kSize % 4;
    const unsigned by_depth = kSize == 2 ? group % 2 + group / 2 * (kIsRight ? 2 : 4)
                              : kIsRight ? group
                                         : 2 * group;
    const unsigned by_line = row / (kIsRight ? kStripLines / 2 : kLaneLines) % 2 * 4;
    return chunks[row][chunk ^ (kLinesAreRows ? by_line : by_depth)];
  }

  // What lies beyond the matrix is zero.
  template <int kThreads>
  JAXSOLVE_INLINE void fetch(Corner<const T> lines, int depth) {
    constexpr int kRowStep = kThreads / kChunksPerRow;
    const unsigned top = unsigned(simt::thread()) / kChunksPerRow;
    const unsigned chunk = unsigned(simt::thread()) % kChunksPerRow;
    const Corner<const T> source = kLinesAreRows ? lines.from(top, depth + chunk * kSize)
                                                 : lines.from(depth + top, chunk * kSize);
    const auto copy_rows = [&](auto copy) {
      const T* data = source.data;
#pragma unroll
      for (int row = 0; row < kRows; row += kRowStep, data += kRowStep * source.pitch) {
        copy(at(top + row, chunk), data, row < source.rows);
      }
    };
    if (lines.has_whole_chunks()) {
      copy_rows([&](Chunk<T>& target, const T* data, bool exists) {
        simt::copy_async<true>(&target, reinterpret_cast<const Chunk<T>*>(data),
                               exists && source.columns > 0);
      });
    } else {
      copy_rows([&](Chunk<T>& target, const T* data, bool exists) {
#pragma unroll
        for (int c = 0; c < kSize; ++c)
          simt::copy_async(&target[c], data + c, exists && c < source.columns);
      });
    }
  }

  JAXSOLVE_INLINE StripOperand<T> strip(int index) {
    const unsigned g = unsigned(warp_lane()) / 4;
    const unsigned line = index * kStripLines + (kIsRight ? g % 2 * 4 + g / 2 : g) * kLaneLines;
    StripShare<T> share;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const unsigned depth_chunk = 4 * half + unsigned(warp_lane()) % 4;
#pragma unroll
      for (int i = 0; i < kLaneLines; ++i) {
        const Chunk<T> chunk = kLinesAreRows
                                   ? at(line + i, depth_chunk)
                                   : at(depth_chunk * kSize + i % kSize, line / kSize + i / kSize);
#pragma unroll
        for (int c = 0; c < kSize; ++c) {
          if constexpr (kLinesAreRows) {
            share.lines[i][half * kSize + c] = chunk[c];
          } else {
            share.lines[i / kSize * kSize + c][half * kSize + i % kSize] = chunk[c];
          }
        }
      }
    }
    return StripOperand<T>(share);
  }
};

// A block is 2 x kAcross warps, and a warp takes kStrips strips of rows and one of columns.
template <int Strips, int Across, int BlocksPerProcessor>
struct Blocking {
  static constexpr int kStrips = Strips, kAcross = Across, kBlocksPerProcessor = BlocksPerProcessor;
  static constexpr int kRows = 2 * kStrips * kStripLines, kColumns = kAcross * kStripLines;
  static constexpr int kThreads = 2 * kAcross * kWarpSize;
};

template <typename T, ProductForm kForm, typename Blocks>
struct Stage {
  Slab<T, Blocks::kRows, kLeftByRows<kForm>, false> left;
  Slab<T, Blocks::kColumns, kRightByRows<kForm>, true> right;
};

template <bool kSubtract, typename T>
JAXSOLVE_INLINE void store_strip(Corner<T> strip, const StripSums<T>& sums) {
  constexpr int kSize = kChunkSize<T>, kChunks = kLaneResults / kSize;
  const Corner<T> mine = strip.from(warp_lane() / 4 * kLaneLines, warp_lane() % 4 * kLaneLines);
  const bool whole = strip.has_whole_chunks();
  const auto for_each_chunk = [&](auto move_chunk, auto move_entry) {
#pragma unroll
    for (int i = 0; i < kLaneLines; ++i) {
#pragma unroll
      for (int part = 0; part < kChunks; ++part) {
        const Corner<T> place =
            mine.from(i, part * kSize / kLaneLines * (kStripLines / 2) + part * kSize % kLaneLines);
        if (place.rows <= 0 || place.columns <= 0) continue;
        if (whole) {
          move_chunk(i, part, *reinterpret_cast<Chunk<T>*>(place.data));
          continue;
        }
#pragma unroll
        for (int c = 0; c < kSize; ++c) {
          if (c < place.columns) move_entry(i, part, c, place.data[c]);
        }
      }
    }
  };
  Chunk<T> values[kLaneLines][kChunks] = {};
  if constexpr (kSubtract) {
    for_each_chunk([&](int i, int part, const Chunk<T>& old) { values[i][part] = old; },
                   [&](int i, int part, int c, T old) { values[i][part][c] = old; });
  }
  constexpr T kFactor = (kSubtract ? -1 : 1) * StripOperand<T>::kUnitOfSums;
#pragma unroll
  for (int i = 0; i < kLaneLines; ++i) {
#pragma unroll
    for (int c = 0; c < kLaneResults; ++c) values[i][c / kSize][c % kSize] += kFactor * sums[i][c];
  }
  for_each_chunk([&](int i, int part, Chunk<T>& target) { target = values[i][part]; },
                 [&](int i, int part, int c, T& target) { target = values[i][part][c]; });
}

template <typename T, ProductForm kForm, typename Blocks>
__global__ void __launch_bounds__(Blocks::kThreads, Blocks::kBlocksPerProcessor)
    product_kernel(Products<T> job, unsigned blocks_down, unsigned blocks_across) {
  const unsigned block = simt::block(), member = block / blocks_across / blocks_down;
  const int top = block / blocks_across % blocks_down * Blocks::kRows;
  const int start = block % blocks_across * Blocks::kColumns;
  const Corner<const T> left = job.template left_lines<kForm>(member, top);
  const Corner<const T> right = job.template right_lines<kForm>(member, start);

  auto* stages = simt::dynamic_shared<Stage<T, kForm, Blocks>>();
  const auto fetch = [&](unsigned step) {
    stages[step % 2].left.template fetch<Blocks::kThreads>(left, step * kStripDepth<T>);
    stages[step % 2].right.template fetch<Blocks::kThreads>(right, step * kStripDepth<T>);
  };
  const int row_strip = warp_in_block() / Blocks::kAcross * Blocks::kStrips;
  const int column_strip = warp_in_block() % Blocks::kAcross;
  const Corner<T> result =
      corner_of(job.result, member)
          .from(top + row_strip * kStripLines, start + column_strip * kStripLines);

  StripSums<T> sums[Blocks::kStrips] = {};
  const unsigned steps = unsigned(job.depth + kStripDepth<T> - 1) / kStripDepth<T>;
  fetch(0);
  if constexpr (kForm == ProductForm::kSubtractTransposed) {
#pragma unroll
    for (int s = 0; s < Blocks::kStrips; ++s) {
      const Corner<T> row = result.from(s * kStripLines + warp_lane(), 0);
      if (row.rows > 0 && row.columns > 0) simt::prefetch(row.data);
    }
  }
#pragma unroll 1
  for (unsigned step = 0; step < steps; ++step) {
    simt::await_copies();
    simt::sync_block();
    if (step + 1 < steps) fetch(step + 1);
    if (result.rows <= 0 || result.columns <= 0) continue;
    auto& stage = stages[step % 2];
    const StripOperand<T> columns = stage.right.strip(column_strip);
#pragma unroll
    for (int s = 0; s < Blocks::kStrips; ++s)
      stage.left.strip(row_strip + s).add_product(columns, sums[s]);
  }
#pragma unroll
  for (int s = 0; s < Blocks::kStrips; ++s) {
    store_strip<kForm == ProductForm::kSubtractTransposed>(result.from(s * kStripLines, 0),
                                                           sums[s]);
  }
}

template <ProductForm kForm, typename Blocks, typename T>
void launch_product(simt::Stream stream, const Products<T>& job) {
  const unsigned down = ceil_div(job.result.rows, Blocks::kRows),
                 across = ceil_div(job.result.columns, Blocks::kColumns);
  const simt::Shape shape = {job.result.count * down * across, Blocks::kThreads,
                             2 * sizeof(Stage<T, kForm, Blocks>)};
  simt::launch(product_kernel<T, kForm, Blocks>, shape, stream, job, down, across);
}

}  // namespace

template <ProductForm kForm, typename T>
void multiply_bounded(simt::Stream stream, Stack<const T> left, Stack<const T> right,
                      Stack<T> result) {
  const int depth = kForm == ProductForm::kSubtractTransposed ? left.rows : left.columns;
  const Products<T> job = {left, right, result, depth};
  using Small = Blocking<1, 2, sizeof(T) == 4 ? 3 : 2>;
  using Large = Blocking<2, 2, 3>;
  if constexpr (std::is_same_v<T, float>) {
    if (try_warpgroup_product<kForm>(stream, job)) return;
    constexpr int64_t kBlocksThatFillTheGpu = 256;
    const int64_t down = ceil_div(result.rows, Large::kRows);
    const bool wastes_little =
        7 * down * Large::kRows <= 8 * ceil_div(result.rows, Small::kRows) * Small::kRows;
    if (wastes_little &&
        result.count * down * ceil_div(result.columns, Large::kColumns) >= kBlocksThatFillTheGpu) {
      return launch_product<kForm, Large>(stream, job);
    }
  }
  launch_product<kForm, Small>(stream, job);
}

#define INSTANTIATE_FORM(T, form) \
  template void multiply_bounded<form>(simt::Stream, Stack<const T>, Stack<const T>, Stack<T>);
#define INSTANTIATE(T)                               \
  INSTANTIATE_FORM(T, ProductForm::kPlain)           \
  INSTANTIATE_FORM(T, ProductForm::kRightTransposed) \
  INSTANTIATE_FORM(T, ProductForm::kSubtractTransposed)
JAXSOLVE_FOR_EACH_REAL(INSTANTIATE)

}  // namespace jaxsolve
