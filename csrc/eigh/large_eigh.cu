// Runs the stages on as much of the batch at a time as the workspace allows.
#include "device/flat_grid.h"
#include "device/pieces.h"
#include "eigh/stages.h"

namespace jaxsolve {
namespace {

// A block takes a member: it undoes the scaling, or fills the results with NaN.
template <typename T>
__global__ void finish_kernel(Eigenproblems<T> problems, Tridiagonals<T> reduced) {
  const int64_t member = simt::block(), count = problems.subset.count, size = count * problems.n;
  T* values = problems.values + member * count;
  const PowerOfTwo<T> unscale(-reduced.exponents[member]);
  Status status = reduced.status[member];
  FinitenessProbe<T> probe;
  for (int i = simt::thread(); i < count; i += kFlatBlockThreads) {
    probe.see(values[i] = unscale.times(values[i]));
  }
  if (simt::sync_block_any(probe.tripped()) && status == kOk) status = kNotFinite;
  if (simt::thread() == 0 && problems.status != nullptr) problems.status[member] = status;
  if (status == kOk) return;
  for (int i = simt::thread(); i < count; i += kFlatBlockThreads) values[i] = not_a_number<T>();
  if (problems.vectors == nullptr) return;
  for (int64_t i = simt::thread(); i < size; i += kFlatBlockThreads) {
    problems.vectors[member * size + i] = not_a_number<T>();
  }
}

template <typename T>
void solve(simt::Stream stream, Arena arena, const Eigenproblems<T>& problems, Triangle triangle,
           const EighPlan& plan) {
  const auto [a, values, vectors, status, batch, n, subset] = problems;
  const Tridiagonals<T> reduced = {arena.take<TridiagonalRow<T>>(batch * n), arena.take<int>(batch),
                                   arena.take<Status>(batch), batch, n};
  Reflectors<T> reflectors = {};
  if (vectors != nullptr) {
    const int order = round_up(n, kReflectorGroup);
    reflectors = {arena.take<T>(batch * order * order), arena.take<T>(batch * order), order};
  }
  tridiagonalize(stream, arena, a, triangle, plan, reduced, reflectors);
  const Stack<T> z = {vectors, batch, n, subset.count};
  const bool by_blocks = plan.reflector_block > 1;
  if (vectors != nullptr) {
    divide_and_conquer(stream, arena, reduced, subset, values, vectors);
    if (by_blocks) transform_back(stream, arena, reflectors, plan.reflector_block, z);
  }
  if (arena.only_measures()) return;
  if (vectors == nullptr) {
    bisect(stream, reduced, subset, plan.bisection_lanes, values);
  } else if (!by_blocks) {
    reflect_few(stream, reflectors, z);
  }
  simt::launch(finish_kernel<T>, batch, kFlatBlockThreads, stream, problems, reduced);
}

template <typename T>
Eigenproblems<T> piece_of(const Eigenproblems<T>& all, int64_t first, int64_t members) {
  const int64_t n = all.n, count = all.subset.count;
  const auto from = [&](auto* array, int64_t size) { return array ? array + first * size : array; };
  return {from(all.a, n * n),
          from(all.values, count),
          from(all.vectors, n * count),
          from(all.status, 1),
          members,
          all.n,
          all.subset};
}

}  // namespace

template <typename T>
void large_eigh(simt::Stream stream, const Workspace& workspace, const Eigenproblems<T>& problems,
                Triangle triangle, const EighPlan& plan) {
  in_pieces(workspace, problems.batch, plan.workspace_bytes,
            [&](Arena arena, int64_t first, int64_t count) {
              solve(stream, arena, piece_of(problems, first, count), triangle, plan);
            });
}

#define INSTANTIATE(T)                                                                        \
  template void large_eigh(simt::Stream, const Workspace&, const Eigenproblems<T>&, Triangle, \
                           const EighPlan&);
JAXSOLVE_FOR_EACH_REAL(INSTANTIATE)

}  // namespace jaxsolve
