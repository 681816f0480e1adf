// The test of jaxsolve/dense/cholesky/_semidefinite.py. It is slow, but only failed members take
// it.
#include "cholesky/cholesky.h"
#include "device/block_totals.h"
#include "systems/checks.h"

namespace jaxsolve {
namespace {

template <typename T>
struct Search {
  Stack<const T> a;
  Triangle triangle;
  SquareFactors<T> factors;
  Real<T> tolerance;
  T* vectors;  // one for each block
  bool* is_singular;

  JAXSOLVE_INLINE T entry(int64_t member, int i, int j) const {
    const T given = a.row(member, i)[j], image = conj(a.row(member, j)[i]);
    const T value = triangle == Triangle::kBoth                  ? mean(given, image)
                    : (triangle == Triangle::kUpper) == (i <= j) ? given
                                                                 : image;
    return i == j ? T(real(value)) : value;
  }

  // Pivot k, counted from 0, is the one that failed.
  JAXSOLVE_INLINE bool has_null_vector(int64_t member, int k) const {
    using R = Real<T>;
    T* z = vectors + simt::block() * a.rows;
    const auto u = [&](int i, int j) { return factors.triangles.row(member, i)[j]; };
    const auto size = [&](int i) { return std::sqrt(std::fabs(real(a.row(member, i)[i]))); };
    const R last = size(k) > 0 ? 1 / size(k) : 1;
    for_each_in_block(k + 1, [&](int i) { z[i] = i < k ? -entry(member, i, k) * last : T(last); });
    for (int step = 0; step < 2 * k; ++step) {
      const bool backward = step >= k;
      const int j = backward ? 2 * k - 1 - step : step;
      simt::sync_block();
      const T known = z[j] * (1 / real(u(j, j)));
      simt::sync_block();
      for_each_in_block(k, [&](int i) {
        if (i == j) z[i] = known;
        if (backward ? i < j : i > j)
          z[i] = multiply_add(backward ? -u(i, j) : -conj(u(j, i)), known, z[i]);
      });
    }
    simt::sync_block();
    const R length = std::sqrt(
        block_total<R>(k + 1, Add(), [&](int i) { return norm_squared(z[i] * size(i)); }));
    bool is_null = length <= Limits<R>::max();
    for_each_in_block(a.rows, [&](int i) {
      T product = T(0);
      for (int j = 0; j <= k; ++j) product = multiply_add(entry(member, i, j), z[j], product);
      is_null &= modulus(product) <= tolerance * length * std::fmin(length, R(256)) * size(i);
    });
    return !simt::sync_block_any(!is_null);
  }
};

// A block looks through as many members at a time as it has threads.
template <typename T>
__global__ void __launch_bounds__(kMaxVectorThreads)
    search_kernel(Search<T> search, int64_t share) {
  const int64_t begin = simt::block() * share, end = std::min(begin + share, search.a.count);
  const Status* status = search.factors.status;
  for (int64_t first = begin; first < end; first += simt::threads()) {
    const int64_t own = first + simt::thread();
    if (own < end) search.is_singular[own] = code_of(status[own]) == kSingular;
    if (!simt::sync_block_any(own < end && code_of(status[own]) == kNotPositiveDefinite)) continue;
    for (int64_t member = first; member < std::min(first + simt::threads(), end); ++member) {
      if (code_of(status[member]) != kNotPositiveDefinite) continue;
      const int k = std::clamp(pivot_of(status[member]), 1, search.a.rows) - 1;
      const bool found = search.has_null_vector(member, k);
      if (simt::thread() == 0) search.is_singular[member] = found;
    }
  }
}

}  // namespace

template <typename T>
void find_singular(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                   Triangle triangle, SquareFactors<T> factors, bool* is_singular) {
  const int64_t share = ceil_div(a.count, 32 * simt::current_device().multiprocessors);
  const int64_t blocks = ceil_div(a.count, share);
  const Real<T> tolerance = 4 * Criteria<Real<T>>(Checks::kAll, a.rows).least_singular_value;
  const Search<T> search = {
      a, triangle, factors, tolerance, workspace.take<T>(blocks * a.rows), is_singular};
  simt::launch(search_kernel<T>, blocks, vector_threads(a.rows), stream, search, share);
}

#define INSTANTIATE(T)                                                                  \
  template void find_singular(simt::Stream, const Workspace&, Stack<const T>, Triangle, \
                              SquareFactors<T>, bool*);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
