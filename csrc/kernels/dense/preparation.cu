#include "kernels/dense/dense.h"
#include "kernels/dense/substitution.h"
#include "kernels/flat_grid.h"
#include "kernels/scaling.h"

namespace jaxsolve {
namespace {

constexpr int kSide = 32, kWarps = 4;

template <typename T>
struct Square {
  T entries[kSide][kSide + 1];
};

// A block takes a square of the upper triangle and its mirror image. The squares are numbered by
// folding the triangle into a rectangle.
template <typename T>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    hermitian_part_kernel(Stack<const T> a, Triangle triangle, CholeskyFactors<T> factors,
                          unsigned squares) {
  constexpr int kSlots = kSide / kWarps;
  const unsigned per_member = squares * (squares + 1) / 2, width = squares | 1;
  const unsigned member = unsigned(simt::block()) / per_member;
  const unsigned index = unsigned(simt::block()) % per_member;
  const unsigned down = index / width, across = index % width, length = squares - down;
  const unsigned row = across < length ? down : squares - (width - length);
  const unsigned column = across < length ? down + across : row + across - length;
  const int top = row * kSide, left = column * kSide, lane = warp_lane(), n = a.rows;

  const Column<const T> above = {a.row(member, 0) + left + lane, a.pitch,
                                 left + lane < n && triangle != Triangle::kLower ? n : 0};
  const Column<const T> below = {a.row(member, 0) + top + lane, a.pitch,
                                 top + lane < n && triangle != Triangle::kUpper ? n : 0};
  T values[kSlots], mirrored[kSlots];
  const int first = warp_in_block() * kSlots;
  load_step(values, above, top + first);
  load_step(mirrored, below, left + first);
  auto& square = simt::shared<Square<T>>().entries;
#pragma unroll
  for (int r = 0; r < kSlots; ++r) square[first + r][lane] = conj(mirrored[r]);
  simt::sync_block();

  FinitenessProbe<T> probe;
#pragma unroll
  for (int r = 0; r < kSlots; ++r) {
    if (triangle == Triangle::kBoth) values[r] = mean(values[r], square[lane][first + r]);
    if (triangle == Triangle::kLower) values[r] = square[lane][first + r];
    if (top + first + r > left + lane) values[r] = 0;
    probe.see(values[r]);
    mirrored[r] = 0;
  }
  if (probe.tripped()) factors.status[member] = kNotFinite;
  T* target = factors.triangles.row(member, 0);
  store_step(values, Column<T>{target + left + lane, n, left + lane < n ? n : 0}, top + first);
  if (top != left) store_step(mirrored, Column<T>{target + top + lane, n, n}, left + first);
}

// A thread copies a piece of a column. The scales hold the columns' sizes for now.
template <typename T>
__global__ void copy_kernel(Stack<const T> a, LuFactors<T> factors, int pieces, int length) {
  const int n = a.rows;
  const int64_t item = thread_in_grid(), member = item / n / pieces;
  if (member >= a.count) return;
  const int j = item % n, begin = item / n % pieces * length, end = std::min(n, begin + length);
  const Column<const T> source = {a.row(member, 0) + j, n, end};
  const Column<T> target = {factors.triangles.row(member, 0) + j, n, end};
  Bits<T> size = 0;
#pragma unroll 1
  for (const int first : Steps<>{begin, end}) {
    T values[kStep];
    load_step(values, source, first);
    store_step(values, target, first);
#pragma unroll
    for (const T& value : values) size = std::max(size, size_bits(value));
  }
  simt::atomic_max(reinterpret_cast<Bits<T>*>(factors.scales) + member * n + j, size);
}

template <typename T>
__global__ void scale_kernel(LuFactors<T> factors) {
  const int n = factors.triangles.rows;
  const int64_t item = thread_in_grid(), member = item / n;
  if (member >= factors.triangles.count) return;
  const Real<T> size = factors.scales[item], factor = safe_scale(magnitude_bits(size));
  factors.scales[item] = factor;
  factors.order[item] = item % n;
  if (!(size <= Limits<T>::max())) factors.status[member] = kNotFinite;
  if (factor == 1) return;
  const Column<T> column = {factors.triangles.row(member, 0) + item % n, n, n};
  for (int i = 0; i < n; ++i) column.set(i, column.get(i) * factor);
}

}  // namespace

template <typename T>
void prepare(simt::Stream stream, Stack<const T> a, Triangle triangle, CholeskyFactors<T> factors) {
  simt::fill_bytes(stream, factors.status, 0, a.count * sizeof(Status));
  const unsigned squares = ceil_div(a.rows, kSide);
  simt::launch(hermitian_part_kernel<T>, a.count * squares * (squares + 1) / 2, kWarps * kWarpSize,
               stream, a, triangle, factors, squares);
}

template <typename T>
void prepare(simt::Stream stream, Stack<const T> a, LuFactors<T> factors) {
  constexpr int kLength = 4 * kStep;
  const int64_t columns = a.count * a.columns;
  const int pieces = ceil_div(a.rows, kLength);
  simt::fill_bytes(stream, factors.status, 0, a.count * sizeof(Status));
  simt::fill_bytes(stream, factors.scales, 0, columns * sizeof(Real<T>));
  launch_threads(copy_kernel<T>, columns * pieces, stream, a, factors, pieces, kLength);
  launch_threads(scale_kernel<T>, columns, stream, factors);
}

#define INSTANTIATE(T)                                                               \
  template void prepare(simt::Stream, Stack<const T>, Triangle, CholeskyFactors<T>); \
  template void prepare(simt::Stream, Stack<const T>, LuFactors<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
