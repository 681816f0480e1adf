// From the vectors of a reduced matrix to those of the whole. While real reflectors work on complex
// vectors, each row is parted into a real row and an imaginary one.
#include <stdexcept>

#include "device/row_grid.h"
#include "eigh/stages.h"

namespace jaxsolve {
namespace {

template <typename R>
__global__ void turn_rows_kernel(Stack<const R> reduced, Reflectors<Complex<R>> reflectors,
                                 Stack<R> parted) {
  const OwnRow own(reduced);
  if (!own.exists) return;
  const Complex<R> phase = reflectors.phases[own.member * reflectors.length() + own.index];
  R* row = parted.row(own.member, 2 * own.index);
  own.stream([&](int j) { return reduced.row(own.member, own.index)[j]; },
             [&](int j, R x) { row[j] = phase.re * x, row[parted.pitch + j] = phase.im * x; });
}

// In place. A block takes `rows` of all the members' rows.
template <typename R>
__global__ void join_parts_kernel(Stack<Complex<R>> z, int rows) {
  const unsigned width = z.columns;
  const int count = std::min<int64_t>(rows, z.count * z.rows - simt::block() * rows) * width;
  Complex<R>* entries = z.data + simt::block() * rows * width;
  R* parts = simt::dynamic_shared<R>();
  for_each_in_block(2 * count, [&](int i) {
    simt::copy_async(parts + i, reinterpret_cast<R*>(entries) + i, true);
  });
  simt::await_copies();
  simt::sync_block();
  for_each_in_block(count, [&](unsigned i) {
    const R* real_part = parts + i + i / width * width;
    entries[i] = {real_part[0], real_part[width]};
  });
}

}  // namespace

template <typename T>
void transform_back(simt::Stream stream, Arena arena, const Reflectors<T>& reflectors,
                    int reflector_block, Stack<const Real<T>> reduced, Stack<T> z) {
  using R = Real<T>;
  const Stack<R> parted = {reinterpret_cast<R*>(z.data), z.count, kRealParts<T> * z.rows,
                           z.columns};
  const Reflectors<R> real_ones = {reflectors.vectors, reflectors.scales, reflectors.order};
  if constexpr (kIsComplex<T>) {
    if (!arena.only_measures())
      launch_over_rows(turn_rows_kernel<R>, stream, reduced, reflectors, parted);
  }
  if (reflector_block > kOneAtATime)
    reflect_by_blocks(stream, arena, real_ones, reflector_block, parted);
  if (reflector_block == kAllOnChip) {
    if constexpr (std::is_same_v<R, float>) {
      reflect_on_chip(stream, arena, real_ones, parted);
    } else {
      throw std::logic_error("only single precision is reflected on the chip");
    }
  }
  if (arena.only_measures()) return;
  if (reflector_block == kOneAtATime) reflect_few(stream, real_ones, parted);
  if constexpr (kIsComplex<T>) {
    constexpr int kBytesForABlock = 8192;
    const int row_bytes = z.columns * sizeof(T), rows = ceil_div(kBytesForABlock, row_bytes);
    simt::launch(join_parts_kernel<R>,
                 {ceil_div(z.count * z.rows, rows), kFlatBlockThreads, rows * row_bytes}, stream, z,
                 rows);
  }
}

#define INSTANTIATE(T)                                                         \
  template void transform_back(simt::Stream, Arena, const Reflectors<T>&, int, \
                               Stack<const Real<T>>, Stack<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
