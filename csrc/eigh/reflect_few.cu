// Applies the reflectors one at a time to columns in registers. For few columns, that costs less
// than forming the blocks of reflect_by_blocks.cu.
#include "device/flat_grid.h"
#include "eigh/stages.h"

namespace jaxsolve {
namespace {

// Applies the reflectors that reach no further than `kReach` of the lanes' slots.
template <int kReach, typename T, int kSlots, int kColumns>
JAXSOLVE_INLINE void reflect(T (&entries)[kSlots][kColumns], const T* vectors, const T* scales,
                             int order) {
  constexpr int kShorter = kReach - std::max(kSlots / 8, 1), kAhead = 4;
  if constexpr (kShorter > 0) reflect<kShorter>(entries, vectors, scales, order);
  const int lane = warp_lane(), end = std::min(kReach * kWarpSize, order);
#pragma unroll 2
  for (int k = kShorter * kWarpSize; k < end; ++k) {
    const T* vector = vectors + k * order;
    if (k + kAhead < order && lane * kWarpSize < k + kAhead) {
      simt::prefetch(vector + kAhead * order + lane * kWarpSize);
    }
    T v[kReach], weights[kColumns] = {};
#pragma unroll
    for (int slot = 0; slot < kReach; ++slot) {
      const int i = slot * kWarpSize + lane;
      v[slot] = slot < kShorter || i < k ? vector[i] : T(0);
#pragma unroll
      for (int c = 0; c < kColumns; ++c)
        weights[c] = std::fma(v[slot], entries[slot][c], weights[c]);
    }
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      const T weight = scales[k] * Team<kWarpSize>::sum(weights[c]);
#pragma unroll
      for (int slot = 0; slot < kReach; ++slot) {
        entries[slot][c] = std::fma(-weight, v[slot], entries[slot][c]);
      }
    }
  }
}

// A warp takes `kColumns` columns of a member, and a lane every 32nd row.
template <typename T, int kSlots, int kColumns>
__global__ void __launch_bounds__(kFlatBlockThreads)
    reflect_few_kernel(Reflectors<T> reflectors, Stack<T> z) {
  const int groups = ceil_div(z.columns, kColumns), lane = warp_lane(), order = reflectors.order;
  const int64_t warp = thread_in_grid() / kWarpSize, member = warp / groups;
  if (member >= z.count) return;
  const int first = warp % groups * kColumns;
  T entries[kSlots][kColumns] = {};
  const auto for_each_entry = [&](auto visit) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int i = slot * kWarpSize + lane;
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        if (i >= z.rows || first + c >= z.columns) continue;
        visit(entries[slot][c], z.row(member, i)[first + c]);
      }
    }
  };
  for_each_entry([](T& entry, T stored) { entry = stored; });
  reflect<kSlots>(entries, reflectors.vectors + member * order * order,
                  reflectors.scales + member * order, order);
  for_each_entry([](T entry, T& stored) { stored = entry; });
}

template <int kSlots, typename T>
void launch_with_slots(simt::Stream stream, const Reflectors<T>& reflectors, Stack<T> z) {
  if constexpr (kSlots * kWarpSize < kMostOrderForFew) {
    if (z.rows > kSlots * kWarpSize) return launch_with_slots<2 * kSlots>(stream, reflectors, z);
  }
  constexpr int kColumns = std::clamp<int>(256 / (kSlots * sizeof(T)), 1, 4);
  launch_threads(reflect_few_kernel<T, kSlots, kColumns>,
                 z.count * ceil_div(z.columns, kColumns) * kWarpSize, stream, reflectors, z);
}

}  // namespace

template <typename T>
void reflect_few(simt::Stream stream, const Reflectors<T>& reflectors, Stack<T> z) {
  launch_with_slots<2>(stream, reflectors, z);
}

#define INSTANTIATE(T) template void reflect_few(simt::Stream, const Reflectors<T>&, Stack<T>);
JAXSOLVE_FOR_EACH_REAL(INSTANTIATE)

}  // namespace jaxsolve
