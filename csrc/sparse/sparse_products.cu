// Products with vectors and with other sparse matrices. Sums have a fixed order: no atomics.
#include "device/flat_grid.h"
#include "sparse/index_lists.h"
#include "sparse/sparse.h"

namespace jaxsolve {
namespace {

// A row that would take its own lanes more rounds than this is left to the whole warp.
constexpr int kMostRounds = 16;

template <typename T>
struct VectorProducts {
  SparseStack<const T> a;
  int64_t width, sides;
  const T* x;
  T* y;

  // An item is one entry of y. Items past the end are empty.
  struct Item {
    const T *values, *x;
    int64_t begin, end;
  };

  constexpr int64_t items() const { return a.batch * sides * a.pattern.rows; }

  JAXSOLVE_INLINE Item item(int64_t number) const {
    if (number >= items()) return {};
    const int64_t vector = number / a.pattern.rows, row = number - vector * a.pattern.rows;
    return {a.values + vector / sides * a.pattern.entries, x + vector * width,
            a.pattern.offsets[row], a.pattern.offsets[row + 1]};
  }

  template <int kLanes>
  JAXSOLVE_INLINE T sum(Item item) const {
    T sum = 0;
#pragma unroll 4
    for (int64_t e = item.begin + Team<kLanes>::lane(); e < item.end; e += kLanes) {
      sum = multiply_add(item.values[e], item.x[a.pattern.columns[e]], sum);
    }
    return Team<kLanes>::sum(sum);
  }
};

template <typename T, int kLanes>
__global__ void multiply_vectors_kernel(VectorProducts<T> products) {
  const int64_t number = thread_in_grid() / kLanes;
  auto item = products.item(number);
  const bool is_long = item.end - item.begin > kMostRounds * kLanes;
  const bool leads = Team<kLanes>::lane() == 0;
  if (is_long) item.end = item.begin;
  T sum = products.template sum<kLanes>(item);
  for (unsigned left = simt::ballot(is_long && leads); left != 0; left &= left - 1) {
    const int team = simt::lowest_bit(left) / kLanes, mine = Team<kLanes>::index();
    const T whole = products.template sum<kWarpSize>(products.item(number - mine + team));
    if (team == mine) sum = whole;
  }
  if (leads && number < products.items()) products.y[number] = sum;
}

template <typename T, int kLanes = 1>
void launch_with_lanes(simt::Stream stream, const VectorProducts<T>& products) {
  if constexpr (kLanes < kWarpSize) {
    const Pattern& pattern = products.a.pattern;
    if (pattern.entries > 3 * kLanes * pattern.rows) {
      return launch_with_lanes<T, 2 * kLanes>(stream, products);
    }
  }
  launch_threads(multiply_vectors_kernel<T, kLanes>, products.items() * kLanes, stream, products);
}

JAXSOLVE_INLINE IndexList row_of(const Pattern& pattern, int64_t row) {
  return {pattern.columns, pattern.offsets[row], pattern.offsets[row + 1]};
}

template <typename T>
__global__ void multiply_rows_kernel(SparseStack<const T> left, SparseStack<const T> right,
                                     SparseStack<T> result) {
  const Pattern& pattern = result.pattern;
  const int64_t number = thread_in_grid();
  if (number >= result.batch * pattern.entries) return;
  const int64_t member = number / pattern.entries, entry = number % pattern.entries;
  const int64_t row = IndexList{pattern.offsets, 0, pattern.rows}.lower_bound(entry + 1) - 1;
  const T* first = left.values + member * left.pattern.entries;
  const T* second = right.values + member * right.pattern.entries;
  T sum = 0;
  for_each_common(row_of(left.pattern, row), row_of(right.pattern, pattern.columns[entry]),
                  [&](int64_t i, int64_t j) { sum = multiply_add(first[i], second[j], sum); });
  result.values[number] = sum;
}

}  // namespace

template <typename T>
void multiply_vectors(simt::Stream stream, SparseStack<const T> a, int64_t width, int64_t sides,
                      const T* x, T* y) {
  launch_with_lanes<T>(stream, {a, width, sides, x, y});
}

template <typename T>
void multiply_rows(simt::Stream stream, SparseStack<const T> left, SparseStack<const T> right,
                   SparseStack<T> result) {
  launch_threads(multiply_rows_kernel<T>, result.batch * result.pattern.entries, stream, left,
                 right, result);
}

#define JAXSOLVE_INSTANTIATE(T)                                                                  \
  template void multiply_vectors(simt::Stream, SparseStack<const T>, int64_t, int64_t, const T*, \
                                 T*);                                                            \
  template void multiply_rows(simt::Stream, SparseStack<const T>, SparseStack<const T>,          \
                              SparseStack<T>);
JAXSOLVE_FOR_EACH_SCALAR(JAXSOLVE_INSTANTIATE)

}  // namespace jaxsolve
