// Elimination with complete pivoting, by the rules of jaxsolve/dense/svd/_elimination.py.
#include "device/block_totals.h"
#include "device/scaling.h"
#include "device/shared_layout.h"
#include "svd/svd.h"

namespace jaxsolve {
namespace {

constexpr int kRowLanes = 8, kMostThreads = 512;

template <typename R>
struct RowStates {
  R *levels, *next_levels, *noise;  // a row that no longer counts has the level -infinity
  bool* was_pivot;

  constexpr RowStates(SharedLayout& layout, int n)
      : levels(layout.take<R>(n)),
        next_levels(layout.take<R>(n)),
        noise(layout.take<R>(n)),
        was_pivot(layout.take<bool>(n)) {}
};

// The first place of the largest `value(i)`, or n if all are -infinity. A warp calls it.
template <typename R, typename Value>
JAXSOLVE_INLINE int first_largest(int n, Value value) {
  using Warp = Team<kWarpSize>;
  R largest = -Limits<R>::infinity();
  int place = n;
  for (int i = warp_lane(); i < n; i += kWarpSize) {
    if (const R own = value(i); own > largest) largest = own, place = i;
  }
  return -Warp::max(largest == Warp::max(largest) ? -place : -n);
}

// A block takes a member, and a team a row at a time.
template <typename T>
__global__ void __launch_bounds__(kMostThreads) echelon_kernel(Eliminations<T> job, Stack<T> work) {
  using R = Real<T>;
  using Lanes = Team<kRowLanes>;
  const int64_t member = simt::block();
  const int n = work.rows;
  auto rows = SharedLayout::place<RowStates<R>>(n);
  // `change(i, exists)` gives the lane's largest entry of the row. A warp's teams call it together.
  const auto renew_rows = [&](auto change) {
    for (int top = warp_in_block() * Lanes::kPerWarp; top < n; top += simt::threads() / kRowLanes) {
      const int i = top + Lanes::index();
      const R size = Lanes::max(change(i, i < n));
      if (i >= n || Lanes::lane() > 0) continue;
      const bool counts = size > std::fmin(rows.noise[i], 1 / R(4 * n));
      rows.next_levels[i] =
          counts ? std::log2(size) + job.shifts[member * n + i] : -Limits<R>::infinity();
    }
    R* const next = rows.next_levels;
    rows.next_levels = rows.levels;
    rows.levels = next;
    simt::sync_block();
  };
  renew_rows([&](int i, bool exists) {
    R size = 0;
    for (int j = Lanes::lane(); exists && j < n; j += kRowLanes) {
      size = std::fmax(size, largest_part(work.row(member, i)[j] = job.a.row(member, i)[j]));
      job.basis.row(member, i)[j] = T(0);
    }
    if (exists && Lanes::lane() == 0)
      rows.noise[i] = job.noise[member * n + i], rows.was_pivot[i] = false;
    return size;
  });
  int step = 0;
  for (int top; (top = first_largest<R>(n, [&](int i) { return rows.levels[i]; })) < n; ++step) {
    const T* pivot_row = work.row(member, top);
    const int left = first_largest<R>(n, [&](int j) { return largest_part(pivot_row[j]); });
    const R down = unit_scale(largest_part(pivot_row[left]));
    const Divisor<T> pivot(pivot_row[left] * down);
    if (simt::thread() == 0) {
      job.basis.row(member, top)[step] = T(1);
      job.order[member * n + step] = top;
      rows.was_pivot[top] = true;
    }
    renew_rows([&](int i, bool exists) {
      const bool remains = exists && i != top && rows.levels[i] > -Limits<R>::infinity();
      T* row = work.row(member, remains ? i : top);
      const T factor = pivot.divide(row[left] * down);
      Lanes::sync();
      R size = 0;
      for (int j = Lanes::lane(); remains && j < n; j += kRowLanes) {
        row[j] = j == left ? T(0) : multiply_add(-factor, pivot_row[j], row[j]);
        size = std::fmax(size, largest_part(row[j]));
      }
      if (remains && Lanes::lane() == 0) {
        job.basis.row(member, i)[step] = factor;
        rows.noise[i] =
            std::fmax(rows.noise[i], std::hypot(real(factor), imag(factor)) * rows.noise[top]);
      }
      return size;
    });
  }
  for (int i = 0; simt::thread() == 0 && step < n; ++i) {
    if (!rows.was_pivot[i]) job.order[member * n + step++] = i;
  }
}

}  // namespace

template <typename T>
void echelon_form(simt::Stream stream, const Workspace& workspace, const Eliminations<T>& job) {
  const int64_t batch = job.a.count;
  const int n = job.a.rows;
  const Stack<T> work = {workspace.take<T>(batch * job.a.stride), batch, n, n};
  const int threads = std::min(round_up(n * kRowLanes, kWarpSize), +kMostThreads);
  simt::launch(echelon_kernel<T>, {batch, threads, SharedLayout::bytes<RowStates<Real<T>>>(n)},
               stream, job, work);
}

#define INSTANTIATE(T) \
  template void echelon_form(simt::Stream, const Workspace&, const Eliminations<T>&);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
