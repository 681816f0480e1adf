// What the caller gets from factors in global memory.
#include "device/block_totals.h"
#include "device/flat_grid.h"
#include "lu/results.h"
#include "systems/stored_lu.h"

namespace jaxsolve {
namespace {

constexpr int kRowsEach = 128;  // for a block to unscale

// `misfits` starts as kOk.
template <typename T>
__global__ void __launch_bounds__(kFlatBlockThreads)
    unscale_kernel(SquareFactors<T> factors, Status* misfits) {
  const int n = factors.triangles.rows, strips = ceil_div(n, kRowsEach);
  const int64_t member = simt::block() / strips;
  const int top = simt::block() % strips * kRowsEach, end = std::min(n, top + kRowsEach);
  const StoredMember<T> stored = {factors, member};
  if (!stored.has_shifts() || factors.status[member] != kOk) return;
  bool fits = true;
  for (int i = top + warp_in_block(); i < end; i += warps_in_block()) {
    T* row = factors.triangles.row(member, i);
    const T pivot = row[i];
    simt::sync_warp();
    load_ahead(
        warp_lane(), n, kWarpSize, [&](int j) { return row[j]; },
        [&](int j, T entry) {
          fits &= unscale(stored, i, j, pivot, entry);
          row[j] = entry;
        });
  }
  if (!fits) misfits[member] = kUnstable;
}

template <typename T>
__global__ void pivots_kernel(SquareFactors<T> factors, const Status* misfits,
                              PackedLu<T> results) {
  const int64_t item = thread_in_grid(), member = quotient(item, factors.triangles.rows);
  if (member >= factors.triangles.count) return;
  const int k = item - member * factors.triangles.rows;
  const Status status = factors.status[member] != kOk ? factors.status[member] : misfits[member];
  write_pivot(results, StoredMember<T>{factors, member}, status, member, k, factors.pivots[item]);
  if (k == 0) results.status[member] = status;
}

__global__ void exchanges_kernel(Stack<const int> orders, int* pivots) {
  const int64_t item = thread_in_grid(), member = quotient(item, orders.columns);
  if (member >= orders.count) return;
  const int* order = orders.row(member, 0);
  pivots[item] = exchange_at(item - member * orders.columns, [&](int i) { return order[i]; });
}

// A block takes a member.
template <typename T>
__global__ void __launch_bounds__(kMaxVectorThreads)
    determinant_kernel(SquareFactors<T> factors, Determinants<T> results) {
  const int64_t member = simt::block(), n = factors.triangles.rows;
  const T* a = factors.a + member * n * n;
  bool is_triangle = Occupancy<T>::has_empty_corner(a, n);
  Occupancy<T> seen;
  for (int top = 0; is_triangle && top < n; top += warps_in_block()) {
    const int i = top + warp_in_block();
    load_ahead(
        warp_lane(), i < n ? n : 0, kWarpSize, [&](int j) { return a[i * n + j]; },
        [&](int j, T entry) { seen.see(i, j, entry); });
    is_triangle = !(simt::sync_block_any(seen.below) && simt::sync_block_any(seen.above));
  }
  if (warp_in_block() > 0) return;
  const auto negates = [&](int k) { return factors.pivots[member * n + k] != k; };
  write_determinant(results, StoredMember<T>{factors, member}, negates, factors.status[member],
                    is_triangle ? a : nullptr, {kWarpSize}, n, member, true);
}

}  // namespace

template <typename T>
void pack_lu(simt::Stream stream, const Workspace& workspace, Stack<const T> a, Checks checks,
             PackedLu<T> results) {
  const int n = a.rows;
  if (n <= limits::kSmallWideOrder) return small_lu_results<T>(stream, a, checks, results, {});
  const SquareFactors<T> factors =
      checked_lu(stream, workspace, a, checks, results.triangles, results.pivots);
  Status* misfits = workspace.take<Status>(a.count);
  simt::fill_bytes(stream, misfits, 0, a.count * sizeof(Status));
  simt::launch(unscale_kernel<T>, a.count * ceil_div(n, kRowsEach), kFlatBlockThreads, stream,
               factors, misfits);
  launch_threads(pivots_kernel<T>, a.count * n, stream, factors, misfits, results);
  spoil_members(stream, results.triangles, results.status);
}

void find_exchanges(simt::Stream stream, Stack<const int> orders, int* pivots) {
  launch_threads(exchanges_kernel, orders.count * orders.columns, stream, orders, pivots);
}

template <typename T>
void find_determinants(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                       Determinants<T> results) {
  const int n = a.rows;
  if (n <= limits::kSmallWideOrder)
    return small_lu_results<T>(stream, a, Checks::kAll, {}, results);
  const int pitch = fits_on_chip<T>(n, a.count) ? 0 : n;
  const int64_t stride = int64_t{n} * std::max(pitch, 1);
  const Stack<T> triangles = {workspace.take<T>(a.count * stride), a.count, n, n, pitch, stride};
  simt::launch(
      determinant_kernel<T>, a.count, vector_threads(n), stream,
      checked_lu(stream, workspace, a, Checks::kAll, triangles, workspace.take<int>(a.count * n)),
      results);
}

#define INSTANTIATE(T)                                                                        \
  template void pack_lu(simt::Stream, const Workspace&, Stack<const T>, Checks, PackedLu<T>); \
  template void find_determinants(simt::Stream, const Workspace&, Stack<const T>, Determinants<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
