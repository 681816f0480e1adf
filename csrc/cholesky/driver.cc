#include "cholesky/cholesky.h"
#include "device/halves.h"
#include "vendor/blocked.h"

namespace jaxsolve {
namespace {

// Left-looking on two levels: each band of rows is brought up to date by one product, and then
// each of its leaves by another.
template <typename T>
void factor_by_bands(simt::Stream stream, SquareFactors<T> factors, int band) {
  const Stack<T> u = factors.triangles;
  const int n = u.rows, leaf = kMaxLeafOrder;
  for (int first = 0; first < n; first += leaf) {
    const int band_start = first / band * band, order = std::min(leaf, n - first);
    const int begin = first == band_start ? 0 : band_start;
    const int height = first == band_start ? std::min(band, n - first) : order;
    if (first > 0) {
      const Stack<T> above = u.part(begin, first, first - begin, n - first);
      multiply<T>(stream, {above.part(0, 0, above.rows, height), Reading::kAdjoint}, {above},
                  u.part(first, first, height, n - first), /*subtract=*/true);
    }
    const Stack<T> diagonal = u.part(first, first, order, order);
    factor_leaf<T>(stream, {diagonal, factors.status}, first);
    if (first + order == n) break;
    substitute_leaf<T>(stream, {diagonal, /*upper=*/true, Reading::kAdjoint, false},
                       u.part(first, first + order, order, n - first - order));
  }
}

}  // namespace

template <typename T>
void blocked_cholesky(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                      CholeskyForm form, SquareFactors<T> factors) {
  const int n = a.rows;
  const int band = n <= 768 ? 64 : n <= 1536 ? 128 : kMaxBand;
  prepare(stream, workspace, a, form, factors, a.count == 1 ? n : band);
  // For one matrix, cuSOLVER's steps follow each other sooner than our launches do.
  if (a.count == 1) {
    return cusolver_cholesky(stream, workspace, factors.triangles, factors.status);
  }
  factor_by_bands(stream, factors, band);
}

template <typename T>
void factor_cholesky(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                     Triangle triangle, SquareFactors<T> factors) {
  if (a.rows <= kMaxTeamOrder) return factor_by_teams(stream, a, triangle, factors);
  if (fits_on_chip<T>(a.rows, a.count)) return factor_on_chip(stream, a, {triangle}, factors);
  in_halves(stream, workspace, a, [&](BatchPart part) {
    blocked_cholesky(part.stream, part.workspace, part.of(a), {triangle}, part.of(factors));
  });
}

#define INSTANTIATE(T)                                                                         \
  template void blocked_cholesky(simt::Stream, const Workspace&, Stack<const T>, CholeskyForm, \
                                 SquareFactors<T>);                                            \
  template void factor_cholesky(simt::Stream, const Workspace&, Stack<const T>, Triangle,      \
                                SquareFactors<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
