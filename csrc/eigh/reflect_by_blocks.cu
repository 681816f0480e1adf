// Applies the reflectors a block at a time, in compact WY form: Z -= V^T ((T V) Z).
#include "device/flat_grid.h"
#include "device/product.h"
#include "eigh/stages.h"

namespace jaxsolve {
namespace {

// Blocks have `width` reflectors, but for the first, whose reflectors are the shortest.
struct Blocks {
  int order, width;

  constexpr int end_of(int reflector) const {
    return order - (order - 1 - reflector) / width * width;
  }
  constexpr int start_of(int reflector) const { return std::max(end_of(reflector) - width, 0); }
};

// Row i of T is scale(i) (e(i) - the sum over j < i of (v(j) . v(i)) T(j)). A thread takes a
// column. Both arrays have a row of `width` entries for each reflector.
template <typename T>
__global__ void triangular_factors_kernel(Blocks blocks, int64_t batch,
                                          const T* __restrict__ scales, const T* __restrict__ grams,
                                          T* factors) {
  using Group = Pack<T, kReflectorGroup>;
  if (thread_in_grid() >= batch * blocks.order) return;
  const int reflector = thread_in_grid() % blocks.order, start = blocks.start_of(reflector);
  const int column = reflector - start, count = blocks.end_of(reflector) - start;
  const int64_t first = thread_in_grid() - column;
  scales += first;
  grams += first * blocks.width;
  factors += first * blocks.width + column;
  const int first_row = column / kWarpSize * kWarpSize;  // so that a warp reads one address
  for (int i = 0; i < first_row; ++i) factors[i * blocks.width] = 0;
  for (int top = first_row; top < count; top += kReflectorGroup) {
    const auto overlaps_of = [&](int j) {
      return *reinterpret_cast<const Group*>(grams + j * blocks.width + top);
    };
    Group rows;
#pragma unroll
    for (int i = 0; i < kReflectorGroup; ++i) rows[i] = top + i == column;
#pragma unroll 4
    for (int j = first_row; j < top; ++j) {
      const Group overlaps = overlaps_of(j);
      const T earlier = factors[j * blocks.width];
#pragma unroll
      for (int i = 0; i < kReflectorGroup; ++i) rows[i] = std::fma(-overlaps[i], earlier, rows[i]);
    }
#pragma unroll
    for (int j = 0; j < kReflectorGroup; ++j) {
      const Group overlaps = overlaps_of(top + j);
      rows[j] *= scales[top + j];
#pragma unroll
      for (int i = j + 1; i < kReflectorGroup; ++i)
        rows[i] = std::fma(-overlaps[i], rows[j], rows[i]);
    }
#pragma unroll
    for (int i = 0; i < kReflectorGroup; ++i) factors[(top + i) * blocks.width] = rows[i];
  }
}

}  // namespace

template <typename T>
void reflect_by_blocks(simt::Stream stream, Arena arena, const Reflectors<T>& reflectors,
                       int most_at_once, Stack<T> z) {
  const int64_t batch = z.count;
  const int order = reflectors.order, width = std::min(most_at_once, order);
  const int64_t stride = int64_t{order} * width;
  T* factors = arena.take<T>(batch * stride);
  T* scratch = arena.take<T>(batch * stride);   // every V V^T, and then each (T V) Z
  T* weighted = arena.take<T>(batch * stride);  // T V
  if (arena.only_measures()) return;

  const Blocks blocks = {order, width};
  const Stack<const T> vectors = {reflectors.vectors, batch, order, order};
  const auto for_each_block = [&](auto visit) {
    for (int start = 0; start < order; start = blocks.end_of(start)) {
      const int length = blocks.end_of(start), count = length - start;
      const auto square_in = [&](T* all) {
        return Stack<T>{all, batch, order, width}.part(start, 0, count, count);
      };
      visit(vectors.part(start, 0, count, length), square_in);
    }
  };
  for_each_block([&](Stack<const T> v, auto square_in) {
    multiply_bounded<ProductForm::kRightTransposed, T>(stream, v, v, square_in(scratch));
  });
  launch_threads(triangular_factors_kernel<T>, batch * order, stream, blocks, batch,
                 reflectors.scales, scratch, factors);
  for_each_block([&](Stack<const T> v, auto square_in) {
    const int rows = std::min(v.columns, z.rows);
    const Stack<T> tv = {weighted, batch, v.rows, v.columns, order, stride};
    const Stack<T> tvz = {scratch, batch, v.rows, z.columns, order, stride};
    const Stack<T> top = z.part(0, 0, rows, z.columns);
    multiply_bounded<ProductForm::kPlain, T>(stream, square_in(factors), v, tv);
    multiply_bounded<ProductForm::kPlain, T>(stream, tv.part(0, 0, v.rows, rows), top, tvz);
    multiply_bounded<ProductForm::kSubtractTransposed, T>(stream, v.part(0, 0, v.rows, rows), tvz,
                                                          top);
  });
}

#define INSTANTIATE(T) \
  template void reflect_by_blocks(simt::Stream, Arena, const Reflectors<T>&, int, Stack<T>);
JAXSOLVE_FOR_EACH_REAL(INSTANTIATE)

}  // namespace jaxsolve
