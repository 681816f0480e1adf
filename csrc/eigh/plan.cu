// Chooses how to divide the work of `large_eigh`, from the shape and the device.
#include <stdexcept>
#include <string>

#include "eigh/reduction_layout.h"
#include "eigh/stages.h"

namespace jaxsolve {

namespace {

constexpr int kMostBlockBits = 7;

// More warps shorten a step, but on a full device fewer waste less time at its barriers.
int choose_warp_bits(int64_t batch, int tiles, int64_t bytes, int processors) {
  constexpr int64_t kBytesForAWarp = 24 << 10;
  int bits = 0;
  while (bits < kMaxWarpBits) {
    const bool has_room =
        1 << bits < tiles && batch << (bits + 1) <= processors * kMaxReductionWarps;
    if (bytes <= kBytesForAWarp << bits && !has_room) break;
    ++bits;
  }
  return bits;
}

// Blocks that share a matrix wait for each other at every step. That pays if it fills the device,
// or if fewer matrices at a time stay in the caches.
int choose_block_bits(int64_t batch, int tiles, int64_t bytes, int processors) {
  constexpr int kLeastTiles = 32, kLeastTilesToRelay = 4096;
  constexpr int64_t kMostBytes = 640 << 10;
  int bits = 0;
  while (bits < kMostBlockBits && 2 << bits <= processors) {
    const bool has_room = tiles > 3 * kLeastTiles && tiles >= kLeastTiles << (bits + 1) &&
                          batch << (bits + 1) <= processors;
    if (bytes <= kMostBytes << bits && !has_room) break;
    if (bits + 1 == kMostBlockBits && tiles < kLeastTilesToRelay) break;
    ++bits;
  }
  return bits;
}

}  // namespace

template <typename T>
int choose_reflector_block(int n, int wanted, simt::Device device) {
  const int order = kRealParts<T> * n;
  if (order > kMostOrderForFew) return 128;
  if (wanted <= std::max(order / 16, 16)) return kOneAtATime;
  // Larger complex matrices gain little there, and their split reflectors take much room.
  const int most_on_chip = std::min(most_order_on_chip(device), kIsComplex<T> ? 128 : order);
  if (std::is_same_v<Real<T>, float> && order <= most_on_chip) return kAllOnChip;
  if (order <= 48) return kOneAtATime;
  return order <= 128 ? 32 : order <= 384 || wanted <= 128 ? 64 : 128;
}

int choose_bisection_lanes(int64_t eigenvalues, int processors) {
  constexpr int kThreadsForAProcessor = 512;
  int lanes = 1;
  while (lanes < kWarpSize && 2 * lanes * eigenvalues <= processors * kThreadsForAProcessor)
    lanes *= 2;
  return lanes;
}

template <typename T>
EighPlan plan_eigh(int64_t batch, int n, int wanted, simt::Device device) {
  constexpr int64_t kLeastWorkspace = 64 << 20;
  const int tiles = count_tiles(n), processors = device.multiprocessors;
  const int64_t bytes = tiles * sizeof(SquareTile<T>), input_bytes = batch * n * n * sizeof(T);
  EighPlan plan = {};
  plan.block_bits = choose_block_bits(batch, tiles, bytes / kRealParts<T>, processors);
  plan.warp_bits =
      plan.block_bits > 0 ? kMaxWarpBits : choose_warp_bits(batch, tiles, bytes, processors);
  plan.relays_sums = plan.block_bits == kMostBlockBits;
  plan.resident_blocks = processors;
  plan.reflector_block = choose_reflector_block<T>(n, wanted, device);
  plan.bisection_lanes = choose_bisection_lanes(batch * wanted, processors);
  plan.workspace_bytes = std::max(4 * input_bytes, kLeastWorkspace);

  const auto spare_bytes = [&] {
    return device.shared_bytes - ReductionLayout(n, plan).bytes<T>();
  };
  for (plan.panel = plan.relays_sums ? 4 : 8; spare_bytes() < 0; --plan.panel) {
    if (plan.panel > 1) continue;
    throw std::invalid_argument("this GPU has too little shared memory for eigh of order " +
                                std::to_string(n) + "; pass method=\"cusolver\"");
  }
  // Smaller blocks share a multiprocessor, and its first-level cache holds all of their tiles.
  if (plan.warp_bits == kMaxWarpBits) plan.tiles_on_chip = spare_bytes() / sizeof(SquareTile<T>);
  return plan;
}

#define INSTANTIATE(T)                                            \
  template int choose_reflector_block<T>(int, int, simt::Device); \
  template EighPlan plan_eigh<T>(int64_t, int, int, simt::Device);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
