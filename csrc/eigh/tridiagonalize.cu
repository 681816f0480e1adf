#include <array>

#include "common/tiled_symmetry.h"
#include "device/flat_grid.h"
#include "eigh/reducer.h"

namespace jaxsolve {
namespace {

// A block symmetrises one tile.
template <typename T>
__global__ void pack_tiles_kernel(const T* a, Triangle triangle, Reduction<T> job,
                                  TileAsymmetry<Real<T>>* asymmetries) {
  using R = Real<T>;
  constexpr int kWarps = kFlatBlockThreads / kWarpSize;
  struct Staging {
    T lower[kTile][kTile + 1], upper[kTile][kTile + 1];
    R largest[kWarps];
    Asymmetry<R> found[kWarps];
  };
  auto& staged = simt::shared<Staging>();
  const int n = job.result.n, lane = warp_lane(), warp = warp_in_block();
  const int index = simt::block() % count_tiles(n);
  int tile_row = std::sqrt(2.0f * index);
  if (tiles_before_row(tile_row) > index) --tile_row;
  const int top = tile_row * kTile, left = (index - tiles_before_row(tile_row)) * kTile;
  a += simt::block() / count_tiles(n) * n * n;
  const auto read = [&](int i, int j) {
    const bool is_read =
        triangle == Triangle::kBoth || (triangle == Triangle::kLower ? i >= j : i <= j);
    return is_read && i < n && j < n ? a[int64_t{i} * n + j] : T(0);
  };
#pragma unroll
  for (int r = warp; r < kTile; r += kWarps) {
    staged.lower[r][lane] = read(top + r, left + lane);
    staged.upper[lane][r] = conj(read(left + r, top + lane));
  }
  simt::sync_block();

  FinitenessProbe<T> probe;
  R largest = 0;
  for (int r = warp; r < kLaneRows; r += kWarps) {
    typename SquareTile<T>::Row row;
#pragma unroll
    for (int c = 0; c < kLaneColumns; ++c) {
      const int i = SquareTile<T>::first_row() + r, j = SquareTile<T>::first_column() + c;
      const T x = staged.lower[i][j], y = staged.upper[i][j];
      row[c] = top + i == left + j ? x : triangle == Triangle::kBoth ? mean(x, y) : x + y;
      probe.see(row[c]);
      if (top + i == left + j) row[c] = T(real(x));
      const R given = std::fmax(largest_part(x), largest_part(y));
      largest = std::fmax(largest, triangle == Triangle::kBoth ? given : largest_part(row[c]));
    }
    job.tiles[simt::block()].store(r, row);
  }
  largest = Warp::max(probe.tripped() ? Limits<T>::infinity() : largest);
  if (lane == 0) staged.largest[warp] = largest;
  simt::sync_block();
  largest = Warp::max(staged.largest[lane % kWarps]);
  if (simt::thread() == 0) job.tile_sizes[simt::block()] = largest;
  if (triangle != Triangle::kBoth) return;

  Asymmetry<R> found;
#pragma unroll
  for (int r = warp; r < kTile; r += kWarps) {
    if (top + r < left + lane) continue;
    found.see(staged.lower[r][lane], staged.upper[r][lane], top + r == left + lane,
              unit_scale(largest));
  }
  found = over_block(found, staged.found);
  if (simt::thread() == 0) asymmetries[simt::block()] = {found, largest};
}

template <typename T, int kWarpBits, bool kShared>
__global__ void __launch_bounds__(kWarpSize << kWarpBits, kMaxReductionWarps >> kWarpBits)
    reduce_kernel(Reduction<T> job, int64_t first_member) {
  const int bits = kShared ? job.plan.block_bits : 0;
  const int rank = simt::block() & ((1 << bits) - 1);
  Reducer<T, kWarpBits, kShared>(job, first_member + (simt::block() >> bits), rank).run();
}

}  // namespace

template <typename T>
void tridiagonalize(simt::Stream stream, Arena arena, const T* a, Triangle triangle,
                    const EighPlan& plan, const Tridiagonals<Real<T>>& result,
                    const Reflectors<T>& reflectors) {
  const int64_t batch = result.batch, tiles = batch * count_tiles(result.n);
  const int blocks = 1 << plan.block_bits;
  const int64_t mail = blocks > 1 ? batch * PartialSums<T>::size(result.n, plan) : 0;
  const Reduction<T> job = {arena.take<SquareTile<T>>(tiles),
                            arena.take<Real<T>>(tiles),
                            arena.take<T>(mail),
                            arena.take<unsigned>(blocks > 1 ? batch : 0),
                            result,
                            reflectors,
                            plan,
                            ReductionLayout(result.n, plan)};
  auto* asymmetries = arena.take<TileAsymmetry<Real<T>>>(tiles);
  if (arena.only_measures()) return;

  simt::launch(pack_tiles_kernel<T>, tiles, kFlatBlockThreads, stream, a, triangle, job,
               asymmetries);
  const auto launch = [&](auto kernel, int64_t first, int64_t members) {
    simt::launch(
        kernel,
        {members * blocks, kWarpSize << plan.warp_bits, job.layout.template bytes<T>(), blocks},
        stream, job, first);
  };
  if (blocks == 1) {
    const std::array kernels = {reduce_kernel<T, 0, false>, reduce_kernel<T, 1, false>,
                                reduce_kernel<T, 2, false>, reduce_kernel<T, 3, false>,
                                reduce_kernel<T, 4, false>};
    launch(kernels.at(plan.warp_bits), 0, batch);
  } else {
    simt::fill_bytes(stream, job.arrivals, 0, batch * sizeof(unsigned));
    simt::fill_bytes(stream, job.mail, kEmptyByte, mail * sizeof(T));
    const int64_t at_once = ceil_div(batch, ceil_div(batch, plan.resident_blocks / blocks));
    for (int64_t first = 0; first < batch; first += at_once) {
      launch(reduce_kernel<T, kMaxWarpBits, true>, first, std::min(at_once, batch - first));
    }
  }
  if (triangle == Triangle::kBoth) {
    judge_tiles<Real<T>>(stream, asymmetries, batch, count_tiles(result.n), result.status);
  }
}

#define INSTANTIATE(T)                                                                   \
  template void tridiagonalize(simt::Stream, Arena, const T*, Triangle, const EighPlan&, \
                               const Tridiagonals<Real<T>>&, const Reflectors<T>&);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
