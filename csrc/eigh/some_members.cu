// Solves only some members of a batch, by gathering them in the workspace.
#include "device/error.h"
#include "device/flat_grid.h"
#include "device/to_host.h"
#include "eigh/eigh.h"

namespace jaxsolve {
namespace {

// A warp lists the members in order, after their number.
__global__ void list_kernel(const bool* is_skipped, int64_t batch, int64_t* list) {
  int64_t count = 0;
  for (int64_t member = warp_lane(); member - warp_lane() < batch; member += kWarpSize) {
    const bool is_listed = member < batch && !is_skipped[member];
    const unsigned listed = simt::ballot(is_listed);
    if (is_listed) list[1 + count + simt::count_bits(listed & ((1u << warp_lane()) - 1))] = member;
    count += simt::count_bits(listed);
  }
  if (warp_lane() == 0) list[0] = count;
}

template <bool kGathers, typename T>
__global__ void move_kernel(const T* source, T* target, const int64_t* members, int64_t count,
                            unsigned size) {
  const int64_t item = thread_in_grid(), place = quotient(item, size);
  if (place >= count) return;
  const int64_t in_batch = item + (members[place] - place) * size;
  target[kGathers ? item : in_batch] = source[kGathers ? in_batch : item];
}

}  // namespace

template <typename T>
void large_eigh_unless(simt::Stream stream, const Workspace& workspace, const bool* is_skipped,
                       const Eigenproblems<T>& all, Triangle triangle) {
  int64_t* const list = workspace.take<int64_t>(1 + all.batch);
  simt::launch(list_kernel, 1, kWarpSize, stream, is_skipped, all.batch, list);
  const int64_t count = simt::to_host(stream, list);
  if (count == 0) return;
  const int n = all.n;
  const auto solve = [&](const Eigenproblems<T>& problems) {
    large_eigh(stream, workspace, problems, triangle,
               plan_eigh<T>(problems.batch, n, n, simt::current_device()));
  };
  if (count == all.batch) return solve(all);

  T* matrices;  // which are read before they are written
  try {
    matrices = workspace.take<T>(count * n * n);
  } catch (const OutOfMemory&) {
    return solve(all);
  }
  const Eigenproblems<T> some = {matrices, workspace.take<Real<T>>(count * n),
                                 matrices, workspace.take<Status>(count),
                                 count,    n};
  launch_threads(move_kernel<true, T>, count * n * n, stream, all.a, matrices, list + 1, count,
                 n * n);
  solve(some);
  const auto scatter = [&](auto* source, auto* target, unsigned size) {
    launch_threads(move_kernel<false, std::remove_pointer_t<decltype(target)>>, count * size,
                   stream, source, target, list + 1, count, size);
  };
  scatter(some.values, all.values, n);
  scatter(some.vectors, all.vectors, n * n);
  scatter(some.status, all.status, 1);
}

#define INSTANTIATE(T)                                                         \
  template void large_eigh_unless(simt::Stream, const Workspace&, const bool*, \
                                  const Eigenproblems<T>&, Triangle);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
