// Chooses how to divide the work of `large_svd`, from the shape and the device.
#include <stdexcept>
#include <string>

#include "svd/column_exchange.h"
#include "svd/reduction_layout.h"
#include "svd/stages.h"

namespace jaxsolve {
namespace {

// Blocks that share a matrix wait for each other at every step. That pays if it fills the device,
// or if fewer matrices at a time stay in the caches.
int choose_blocks(int64_t batch, int64_t bytes, int processors) {
  constexpr int64_t kLeastBytes = 64 << 10, kMostBytes = 512 << 10;
  const int64_t needed = std::min<int64_t>(ceil_div(bytes, kMostBytes), processors);
  const int64_t at_once = ceil_div(batch, ceil_div(batch, processors / needed));
  return std::max(needed, std::min(processors / at_once, bytes / kLeastBytes));
}

// More warps shorten a step, but on a full device fewer waste less time at its barriers.
int choose_threads(int64_t batch, int64_t bytes, int processors) {
  constexpr int64_t kBytesForAThread = 256;
  int threads = 64;
  while (threads < kMaxReducerThreads) {
    const bool has_room = 2 * batch * threads <= processors * kMaxReducerThreads &&
                          4 * bytes > threads * kBytesForAThread;
    if (bytes <= threads * kBytesForAThread && !has_room) break;
    threads *= 2;
  }
  return threads;
}

}  // namespace

template <typename T>
SvdPlan plan_svd(int64_t batch, int n, int copies, simt::Device device) {
  constexpr int64_t kLeastWorkspace = 64 << 20, kMostWorkspace = int64_t{4} << 30;
  const int processors = device.multiprocessors;
  const int64_t bytes = int64_t{n} * n * sizeof(T);
  SvdPlan plan = {};
  plan.blocks =
      choose_blocks(batch, bytes, std::min(processors, +ColumnExchange<Real<T>>::kMostBlocks));
  plan.resident_blocks = processors;
  plan.threads = choose_threads(batch, bytes, processors);
  const RowShare share(n, kChunkSize<T>, plan);
  const int lanes = std::max(plan.threads / share.most_rows, share.chunks / 16);
  plan.row_lanes = std::clamp(1 << bits_for(lanes), 8, +kWarpSize);
  const int spare = device.shared_bytes - SharedLayout::bytes<ReducerStorage<T>>(share, 0);
  if (spare < 0) {
    throw std::invalid_argument("this GPU has too little shared memory for an SVD of order " +
                                std::to_string(n));
  }
  plan.rows_on_chip = std::min<int>(share.most_rows, spare / (share.chunks * sizeof(Chunk<T>)));
  plan.reflector_block = choose_reflector_block<T>(n, n, device);
  plan.bisection_lanes = choose_bisection_lanes(batch * n, processors);
  plan.workspace_bytes = std::clamp(copies * batch * bytes, kLeastWorkspace, kMostWorkspace);
  return plan;
}

#define INSTANTIATE(T) template SvdPlan plan_svd<T>(int64_t, int, int, simt::Device);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
