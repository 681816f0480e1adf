// A^-1 = U^-1 (L^-1 P). The inverse of L is a triangle too, and takes a third of a solve's work.
#include "device/halves.h"
#include "device/row_grid.h"
#include "lu/lu.h"

namespace jaxsolve {
namespace {

// The scales of the identity's columns are left to the end.
template <typename T>
__global__ void places_kernel(SquareFactors<T> factors, int* places, int* excesses) {
  const int64_t n = factors.triangles.rows, item = thread_in_grid(), member = quotient(item, n);
  if (member >= factors.triangles.count) return;
  places[member * n + source_row(factors, member, item - member * n)] = item - member * n;
  excesses[item] = factors.shifts[item].row;
}

template <typename T>
__global__ void reorder_columns_kernel(Stack<T> target, Stack<T> lower, const int* places) {
  const OwnRow own(target);
  if (!own.exists) return;
  const T* source = lower.row(own.member, own.index);
  T* row = target.row(own.member, own.index);
  places += own.member * target.columns;
  own.stream([&](int j) { return places[j] <= own.index ? source[places[j]] : T(0); },
             [&](int j, T entry) { row[j] = entry; });
}

template <typename T>
void invert_factors(simt::Stream stream, const Workspace& workspace, SquareFactors<T> factors,
                    Stack<T> inverses, Status* status) {
  const Stack<T> triangles = factors.triangles;
  const int n = triangles.rows;
  const auto job = SideWork<T>::in(workspace, factors, Form::kLu, {{}, inverses, status, 1});
  int* places = workspace.take<int>(triangles.count * n);
  launch_threads(places_kernel<T>, triangles.count * n, stream, factors, places, job.excesses);
  invert_unit_lower<T>(stream, triangles, job.residuals);
  launch_over_rows(reorder_columns_kernel<T>, stream, job.work, job.residuals, places);
  substitute<T>(stream, workspace, {triangles, true, Reading::kPlain, false}, job.work);
  finish_sides(stream, job);
}

}  // namespace

template <typename T>
void invert(simt::Stream stream, const Workspace& workspace, Stack<const T> a, Checks checks,
            Stack<T> inverses, Status* status) {
  const int n = a.rows;
  if (n <= limits::kSmallWideOrder) {
    return small_wide_gesv<T>(stream, {a.data, nullptr, inverses.data, status, a.count, 1, n, n},
                              false, checks);
  }
  const Stack<T> triangles = {workspace.take<T>(a.count * a.stride), a.count, n, n};
  const SquareFactors<T> factors = checked_lu(stream, workspace, a, checks, triangles);
  in_halves(stream, workspace, a, [&](BatchPart part) {
    invert_factors(part.stream, part.workspace, part.of(factors), part.of(inverses),
                   status + part.first);
  });
}

#define INSTANTIATE(T) \
  template void invert(simt::Stream, const Workspace&, Stack<const T>, Checks, Stack<T>, Status*);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
