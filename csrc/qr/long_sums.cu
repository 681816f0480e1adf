// V^H X for a few tall matrices. cuBLAS gives each sum to one block, and leaves most of the GPU
// idle.
#include "device/shared_layout.h"
#include "qr/qr.h"
#include "triangular/substitution.h"

namespace jaxsolve {
namespace {

constexpr int kThreads = 128, kColumnsEach = 2, kRowsAtOnce = 8;
constexpr int kWidth = kPanelWidth<float>;

struct Storage {
  Tile<float> reflectors;

  constexpr Storage(SharedLayout& layout, int rows)
      : reflectors(layout.take_tile<float>(rows, kWidth)) {}
};

// A block takes a piece of the rows, and a thread two columns. The products before and after go
// forwards through x, so going backwards finds their ends in the cache.
__global__ void __launch_bounds__(kThreads, 4)
    piece_sums_kernel(Stack<const float> reflectors, Stack<const float> x, Stack<float> sums,
                      int piece_rows, unsigned pieces, unsigned strips) {
  const Tile<float> tile = SharedLayout::place<Storage>(piece_rows).reflectors;
  const unsigned block = x.count * pieces * strips - 1 - simt::block(),
                 member = block / strips / pieces;
  const int piece = block / strips % pieces, top = piece * piece_rows;
  const int height = std::min(piece_rows, x.rows - top);
  const int left = block % strips * kThreads * kColumnsEach + simt::thread();
  stage(tile, reflectors.part(top, 0, height, kWidth), member);
  const auto load = [&](float (&values)[kColumnsEach][kRowsAtOnce], int first) {
#pragma unroll
    for (int c = 0; c < kColumnsEach; ++c) {
      const int j = left + c * kThreads;
      const Column<const float> column = {x.row(member, top) + j, x.pitch,
                                          j < x.columns ? height : 0};
      load_step(values[c], column, first);
    }
  };
  float totals[kColumnsEach][kWidth] = {}, next[kColumnsEach][kRowsAtOnce];
  load(next, 0);
  await_tiles();
#pragma unroll 1
  for (const int first : Steps<kRowsAtOnce>{0, height}) {
    float values[kColumnsEach][kRowsAtOnce];
    std::memcpy(values, next, sizeof values);
    load(next, first + kRowsAtOnce);
#pragma unroll
    for (int r = 0; r < kRowsAtOnce; ++r) {
      float row[kWidth];
      tile.read(first + r, row);
#pragma unroll
      for (int k = 0; k < kWidth; ++k) {
#pragma unroll
        for (int c = 0; c < kColumnsEach; ++c)
          totals[c][k] = std::fma(row[k], values[c][r], totals[c][k]);
      }
    }
  }
#pragma unroll
  for (int c = 0; c < kColumnsEach; ++c) {
    const int j = left + c * kThreads;
    const Column<float> column = {sums.row(member, piece * kWidth) + j, sums.pitch,
                                  j < x.columns ? kWidth : 0};
    store_step(totals[c], column, 0);
  }
}

}  // namespace

void sum_by_pieces(simt::Stream stream, Stack<const float> reflectors, Stack<const float> x,
                   Stack<float> sums) {
  const unsigned pieces = sums.rows / kWidth, strips = ceil_div(x.columns, kThreads * kColumnsEach);
  const int piece_rows = ceil_div(x.rows, pieces);
  simt::launch(piece_sums_kernel,
               {x.count * pieces * strips, kThreads, SharedLayout::bytes<Storage>(piece_rows)},
               stream, reflectors, x, sums, piece_rows, pieces, strips);
}

}  // namespace jaxsolve
