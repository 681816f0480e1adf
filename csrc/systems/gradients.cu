// What the gradient of a solve needs besides the transposed solve.
#include "device/flat_grid.h"
#include "device/shared_layout.h"
#include "systems/systems.h"

namespace jaxsolve {
namespace {

// A thread takes a column.
template <typename T>
__global__ void settle_kernel(const bool* failed, Stack<const T> b, Stack<T> x) {
  const int64_t member = thread_in_grid() / x.columns;
  if (member >= x.count || !failed[member]) return;
  const int column = thread_in_grid() % x.columns;
  bool is_used = false;
  for (int i = 0; i < x.rows; ++i) {
    const T value = b.row(member, i)[column];
    is_used |= real(value) != 0 || imag(value) != 0;
  }
  for (int i = 0; i < x.rows; ++i) x.row(member, i)[column] = is_used ? not_a_number<T>() : T(0);
}

template <typename T>
struct Storage {
  Tile<T> y, x, product;

  constexpr Storage(SharedLayout& layout, int n, int columns)
      : y(layout.take_tile<T>(n, columns)),
        x(layout.take_tile<T>(n, columns)),
        product(layout.take_tile<T>(n, n)) {}
};

// A thread sums kShare x kShare entries of the product.
constexpr int kShare = 4;
constexpr int threads_for(int n) {
  return round_up(padded(n) * padded(n) / (kShare * kShare), kWarpSize);
}

template <typename T>
JAXSOLVE_INLINE void multiply_rows(const Storage<T>& tiles, int n, int columns) {
  const int step = padded(n) / kShare, top = simt::thread() / step, left = simt::thread() % step;
  if (top >= step) return;
  T sums[kShare][kShare] = {};
#pragma unroll 2
  for (int k = 0; k < columns; k += kChunkSize<T>) {
    Chunk<T> xs[kShare];
#pragma unroll
    for (int j = 0; j < kShare; ++j) xs[j] = tiles.x.chunk(left + j * step, k);
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      const Chunk<T> ys = tiles.y.chunk(top + i * step, k);
#pragma unroll
      for (int j = 0; j < kShare; ++j) {
#pragma unroll
        for (int c = 0; c < kChunkSize<T>; ++c)
          sums[i][j] = multiply_add(-ys[c], xs[j][c], sums[i][j]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kShare; ++i) {
#pragma unroll
    for (int j = 0; j < kShare; ++j) tiles.product.at(top + i * step, left + j * step) = sums[i][j];
  }
}

// A block takes a member.
template <typename T>
__global__ void __launch_bounds__(threads_for(kMaxGradientOrder))
    gradient_kernel(Stack<const T> x, Stack<const T> y, bool is_hermitian, Stack<T> gradient) {
  const int n = x.rows;
  const int64_t member = simt::block();
  const auto tiles = SharedLayout::place<Storage<T>>(n, x.columns);
  const bool has_failed = std::isnan(real(*x.row(member, 0)));
  stage(tiles.y, y, member);
  stage(tiles.x, x, member);
  await_tiles();
  if (has_failed) {
    for_each_place(n, x.columns, [&](int i, int j) { tiles.x.at(i, j) = T(0); });
    simt::sync_block();
  }
  multiply_rows(tiles, n, x.columns);
  simt::sync_block();
  for_each_place(n, n, [&](int i, int j) {
    const T entry = tiles.product.at(i, j);
    gradient.row(member, i)[j] = is_hermitian ? mean(entry, conj(tiles.product.at(j, i))) : entry;
  });
}

}  // namespace

template <typename T>
void settle_failures(simt::Stream stream, const bool* failed, Stack<const T> b, Stack<T> x) {
  launch_threads(settle_kernel<T>, x.count * x.columns, stream, failed, b, x);
}

template <typename T>
void matrix_gradient(simt::Stream stream, Stack<const T> x, Stack<const T> y, bool is_hermitian,
                     Stack<T> gradient) {
  if (x.rows > kMaxGradientOrder || x.columns > kMaxGradientColumns) {
    throw std::invalid_argument("the gradient's kernel does not take this shape");
  }
  const simt::Shape shape = {x.count, threads_for(x.rows),
                             SharedLayout::bytes<Storage<T>>(x.rows, x.columns)};
  simt::launch(gradient_kernel<T>, shape, stream, x, y, is_hermitian, gradient);
}

#define INSTANTIATE(T)                                                                \
  template void settle_failures(simt::Stream, const bool*, Stack<const T>, Stack<T>); \
  template void matrix_gradient(simt::Stream, Stack<const T>, Stack<const T>, bool, Stack<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
