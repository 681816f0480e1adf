#include "device/row_grid.h"
#include "svd/bidiagonalizer.h"

namespace jaxsolve {
namespace {

template <typename T>
__global__ void sizes_kernel(Stack<const T> a, Bits<T>* sizes) {
  const OwnRow own(a);
  Bits<T> largest = 0;
  if (own.exists) {
    own.stream([&](int j) { return a.row(own.member, own.index)[j]; },
               [&](int, T x) { largest = std::max(largest, size_bits(x)); });
  }
  const LaneGroup lanes = {own.lanes};
  largest = lanes.reduce(largest, [](Bits<T> x, Bits<T> y) { return std::max(x, y); });
  if (own.exists && lanes.lane() == 0) simt::atomic_max(sizes + own.member, largest);
}

template <typename T, bool kShared>
__global__ void __launch_bounds__(kMaxReducerThreads, 1)
    bidiagonalize_kernel(const __grid_constant__ Bidiagonalization<T> job, int64_t first_member) {
  const unsigned block = simt::block(), blocks = kShared ? job.plan.blocks : 1;
  Bidiagonalizer<T, kShared>(job, first_member + block / blocks, block % blocks).run();
}

}  // namespace

template <typename T>
void bidiagonalize(simt::Stream stream, Arena arena, Stack<const T> a, const SvdPlan& plan,
                   const Bidiagonals<Real<T>>& result, const ForVectors<T>& kept) {
  const int64_t batch = a.count, shared = plan.blocks > 1 ? batch : 0;
  const RowShare share(a.rows, kChunkSize<T>, plan);
  Bits<T>* sizes = arena.take<Bits<T>>(batch);
  Bidiagonalization<T> job = {a, sizes, nullptr, nullptr, result, kept, plan, share};
  job.rows = arena.take<Chunk<T>>(batch * plan.blocks * job.rows_in_memory() * share.chunks);
  job.mail = arena.take<simt::Message>(shared * job.boxes());
  if (arena.only_measures()) return;

  simt::fill_bytes(stream, sizes, 0, batch * sizeof(Bits<T>));
  launch_over_rows(sizes_kernel<T>, stream, a, sizes);
  int64_t at_once = batch;
  if (plan.blocks > 1) {
    simt::fill_bytes(stream, job.mail, 0, batch * job.boxes() * sizeof(simt::Message));
    at_once = plan.resident_blocks / plan.blocks;
  }
  const int bytes = SharedLayout::bytes<ReducerStorage<T>>(share, plan.rows_on_chip);
  for (int64_t first = 0; first < batch; first += at_once) {
    const int64_t blocks = std::min(at_once, batch - first) * plan.blocks;
    simt::launch(plan.blocks > 1 ? bidiagonalize_kernel<T, true> : bidiagonalize_kernel<T, false>,
                 {blocks, plan.threads, bytes, plan.blocks}, stream, job, first);
  }
}

#define INSTANTIATE(T)                                                             \
  template void bidiagonalize(simt::Stream, Arena, Stack<const T>, const SvdPlan&, \
                              const Bidiagonals<Real<T>>&, const ForVectors<T>&);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
