#include "device/halves.h"
#include "lu/lu.h"
#include "vendor/blocked.h"

namespace jaxsolve {
namespace {

// Crout's order within a band of columns, and one product for all that lies beyond it.
template <typename T>
void blocked_lu(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                SquareFactors<T> factors, Real<T>* lengths, bool may_scale, int band) {
  constexpr int kWidth = kPanelWidth<T>;
  const int n = a.rows;
  prepare(stream, workspace, a, factors, lengths, may_scale);
  const Stack<T> lu = factors.triangles;
  auto* moves = workspace.take<RowMoves<kWidth>>(a.count);
  PostOffice post(workspace);
  for (int first = 0; first < n; first += kWidth) {
    if (first > 0) {
      const int begin = (first - 1) / band * band, rest = n - first;
      const int width = first % band == 0 ? rest : std::min(kWidth, rest);
      multiply<T>(stream, {lu.part(first, begin, rest, first - begin)},
                  {lu.part(begin, first, first - begin, width)}, lu.part(first, first, rest, width),
                  /*subtract=*/true);
    }
    eliminate_panel(stream, post, factors, moves, first / band * band, first);
  }
}

}  // namespace

template <typename T>
void factor_lu(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
               SquareFactors<T> factors, Real<T>* lengths, bool may_scale) {
  const int n = a.rows;
  if (n <= kMaxTeamOrder) return factor_by_teams(stream, a, factors, lengths, may_scale);
  if (fits_on_chip<T>(n, a.count)) return factor_on_chip(stream, a, factors, lengths, may_scale);
  // A wide band saves passes over the matrices, but takes longer steps.
  const int64_t kilobytes_each =
      (a.count * a.stride * sizeof(T) >> 10) / simt::current_device().multiprocessors;
  const int band = kilobytes_each < 132 ? kPanelWidth<T> : kilobytes_each < 504 ? 64 : 128;
  in_halves(stream, workspace, a, [&](BatchPart part) {
    blocked_lu(part.stream, part.workspace, part.of(a), part.of(factors), lengths + part.first * n,
               may_scale, band);
  });
}

template <typename T>
SquareFactors<T> checked_lu(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                            Checks checks, Stack<T> triangles, int* pivots) {
  const int64_t rows = a.count * a.rows;
  const SquareFactors<T> factors = {triangles,
                                    workspace.take<Status>(a.count),
                                    workspace.take<int>(rows),
                                    workspace.take<LineShifts>(rows),
                                    a.data,
                                    pivots};
  Real<T>* lengths = workspace.take<Real<T>>(rows);
  if (fits_on_chip<T>(a.rows, a.count)) {
    factor_on_chip(stream, a, factors, lengths, /*may_scale=*/true, checks);
  } else {
    factor_lu(stream, workspace, a, factors, lengths, /*may_scale=*/true);
    check_and_solve(stream, workspace, factors, lengths, checks, factors.status);
  }
  return factors;
}

#define INSTANTIATE(T)                                                                         \
  template void factor_lu(simt::Stream, const Workspace&, Stack<const T>, SquareFactors<T>,    \
                          Real<T>*, bool);                                                     \
  template SquareFactors<T> checked_lu(simt::Stream, const Workspace&, Stack<const T>, Checks, \
                                       Stack<T>, int*);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
