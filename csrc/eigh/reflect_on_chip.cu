// Applies all the reflectors to 16 columns that stay in the tensor cores' accumulators.
//
// As in reflect_by_blocks.cu a step is Z -= V^T ((T V) Z), here for 32 reflectors. Z is held
// transposed, so that each product leaves its result where the next takes its left factor.
#include "device/shared_layout.h"
#include "device/strip_product.h"
#include "eigh/stages.h"
#include "eigh/tiles.h"

namespace jaxsolve {
namespace {

constexpr int kOwnColumns = 16, kOwnTiles = 4, kMostWarps = 16;
constexpr float kScale = StripOperand<float>::kScale;

// A lane's four depths of one line of a factor, times kScale.
struct alignas(16) Quarter {
  simt::Halves high[2], low[2];

  JAXSOLVE_INLINE void set(int pair, float x, float y) {
    split_into_halves(x, y, high[pair], low[pair]);
  }
};

// A 32 x 32 right factor, as the lanes read it: for each 16 of the depth, and each 8 columns.
struct RightFactor {
  // As words, since halves would move one pair at a time.
  Pack<uint32_t, sizeof(Quarter) / 4> quarters[2][4][kWarpSize];

  JAXSOLVE_INLINE Quarter load(int p, int q) const {
    const auto words = quarters[p][q][warp_lane()];
    Quarter quarter;
    std::memcpy(static_cast<void*>(&quarter), &words, sizeof words);
    return quarter;
  }

  JAXSOLVE_INLINE void store(int p, int q, const Quarter& quarter) {
    Pack<uint32_t, sizeof(Quarter) / 4> words;
    std::memcpy(&words, &quarter, sizeof words);
    quarters[p][q][warp_lane()] = words;
  }
};

// For 32 reflectors and 32 of their entries. A member has a lower triangle of these.
struct StepTile {
  RightFactor weighted, plain;  // (T V)^T and V
};

// Lane 4 g + t has rows g and g + 8 of a 16 x 32 matrix, in columns 8 q + 2 t and the next.
struct LeftTile {
  Pack<float, 4> entries[4];
};

struct SplitTile {
  Quarter upper[2], lower[2];

  JAXSOLVE_INLINE explicit SplitTile(const LeftTile& tile) {
#pragma unroll
    for (int q = 0; q < 4; ++q) {
      upper[q / 2].set(q % 2, tile.entries[q][0], tile.entries[q][1]);
      lower[q / 2].set(q % 2, tile.entries[q][2], tile.entries[q][3]);
    }
  }

  // sums += factor * this * right, where the small terms come first and the sums are short.
  JAXSOLVE_INLINE void multiply(const RightFactor& right, float factor, LeftTile& sums) const {
#pragma unroll
    for (int q = 0; q < 4; ++q) {
      const Quarter theirs[2] = {right.load(0, q), right.load(1, q)};
      float piece[4] = {};
#pragma unroll
      for (int p = 0; p < 2; ++p) {
        simt::multiply_halves(piece, upper[p].low, lower[p].low, theirs[p].high);
        simt::multiply_halves(piece, upper[p].high, lower[p].high, theirs[p].low);
      }
#pragma unroll
      for (int p = 0; p < 2; ++p)
        simt::multiply_halves(piece, upper[p].high, lower[p].high, theirs[p].high);
#pragma unroll
      for (int c = 0; c < 4; ++c)
        sums.entries[q][c] = std::fma(factor, piece[c], sums.entries[q][c]);
    }
  }
};

// `entry(depth, column)` gives the factor.
template <typename Entry>
JAXSOLVE_INLINE void pack(RightFactor& factor, Entry entry) {
  const int g = warp_lane() / 4, t = warp_lane() % 4;
#pragma unroll
  for (int p = 0; p < 2; ++p) {
#pragma unroll
    for (int q = 0; q < 4; ++q) {
      Quarter quarter;
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) {
        const int depth = 16 * p + 8 * pair + 2 * t;
        quarter.set(pair, kScale * entry(depth, 8 * q + g), kScale * entry(depth + 1, 8 * q + g));
      }
      factor.store(p, q, quarter);
    }
  }
}

// A warp takes 32 reflectors. Row i of T V is scale(i) (v(i) - the sum over j < i of
// (v(j) . v(i)) (T V)(j)).
__global__ void __launch_bounds__(kWarpSize)
    prepare_kernel(Reflectors<float> reflectors, StepTile* tiles) {
  struct Storage {
    Pack<float, kTile> overlaps[kTile];
    float square[kTile][kTile + 4], scales[kTile];
  };
  auto& shared = simt::shared<Storage>();
  const int order = reflectors.order, steps = tiles_along(order), lane = warp_lane(), g = lane / 4,
            t = lane % 4;
  const int64_t member = unsigned(simt::block()) / steps;
  const int step = steps - 1 - unsigned(simt::block()) % steps, count = order - step * kTile;
  const float* vectors = reflectors.vectors + (member * order + step * kTile) * order;
  tiles += member * count_tiles(order) + tiles_before_row(step);

  StripSums<float> sums = {};
  for (int left = 0; left <= step * kTile; left += kTile) {
    const auto strip_from = [&](int line) {
      StripShare<float> share;
#pragma unroll
      for (int i = 0; i < kLaneLines; ++i) {
        const int j = left + 8 * t;
        const auto depths = line + i < count && j < order
                                ? load_pack<8>(vectors + ((line + i) * order + j))
                                : Pack<float, 8>{};
#pragma unroll
        for (int c = 0; c < 8; ++c) share.lines[i][c] = depths[c];
      }
      return StripOperand<float>(share);
    };
    strip_from(4 * g).add_product(strip_from(g % 2 * 16 + g / 2 * 4), sums);
  }
#pragma unroll
  for (int i = 0; i < kLaneLines; ++i) {
#pragma unroll
    for (int c = 0; c < kLaneResults; ++c) {
      shared.overlaps[4 * g + i][c / 4 * 16 + 4 * t + c % 4] =
          sums[i][c] * StripOperand<float>::kUnitOfSums;
    }
  }
  shared.scales[lane] = lane < count ? reflectors.scales[member * order + step * kTile + lane] : 0;

  for (int tile = 0; tile <= step; ++tile) {
    const int j = tile * kTile + lane;
    float column[kTile];
    const auto share_column = [&] {
      simt::sync_warp();
#pragma unroll
      for (int i = 0; i < kTile; ++i) shared.square[i][lane] = column[i];
      simt::sync_warp();
    };
#pragma unroll
    for (int i = 0; i < kTile; ++i) column[i] = i < count && j < order ? vectors[i * order + j] : 0;
    share_column();
    pack(tiles[tile].plain, [&](int depth, int entry) { return shared.square[depth][entry]; });
#pragma unroll
    for (int i = 0; i < kTile; ++i) {
      column[i] *= shared.scales[i];
#pragma unroll
      for (int later = i + 1; later < kTile; ++later)
        column[later] = std::fma(-shared.overlaps[i][later], column[i], column[later]);
    }
    share_column();
    pack(tiles[tile].weighted,
         [&](int depth, int reflector) { return shared.square[reflector][depth]; });
  }
}

struct StepStorage {
  RightFactor *weighted, *plain;
  Pack<float, 4> (*parts)[4][kWarpSize];  // of the weights, from each warp

  constexpr StepStorage(SharedLayout& layout, int steps, int warps)
      : weighted(layout.take<RightFactor>(steps)),
        plain(layout.take<RightFactor>(steps)),
        parts(layout.take<Pack<float, 4>[4][kWarpSize]>(steps > kOwnTiles ? warps : 0)) {}
};

// Starts copying one factor of each of `count` tiles.
JAXSOLVE_INLINE void fetch(RightFactor* target, const RightFactor* first, int count) {
  using Words = Chunk<uint32_t>;
  constexpr unsigned kEach = sizeof(RightFactor) / sizeof(Words);
#pragma unroll 2
  for (unsigned i = simt::thread(); i < count * kEach; i += simt::threads()) {
    simt::copy_async<true>(reinterpret_cast<Words*>(target) + i,
                           reinterpret_cast<const Words*>(first) + (i + i / kEach * kEach), true);
  }
}

// The tiles down 16 columns are dealt to `shares` warps, and a block takes several such strips.
__global__ void __launch_bounds__(kMostWarps* kWarpSize)
    reflect_kernel(const StepTile* __restrict__ tiles, int steps, Stack<float> z, unsigned shares,
                   unsigned blocks) {
  const int64_t member = unsigned(simt::block()) / blocks;
  const int share = warp_in_block() % shares, warps = warps_in_block(), lane = warp_lane();
  const int left =
      (unsigned(simt::block()) % blocks * (warps / shares) + warp_in_block() / shares) *
      kOwnColumns;
  tiles += member * tiles_before_row(steps);

  const auto shared = SharedLayout::place<StepStorage>(steps, warps);
  fetch(shared.weighted, &tiles->weighted, 1);

  LeftTile own[kOwnTiles] = {};
  const auto for_each_entry = [&](auto visit) {
    float* corner = z.row(member, 2 * (lane % 4)) + left + lane / 4;
    // Pinned, or the places of all entries would be kept from the first visit to the second.
    const int rows = simt::pinned(z.rows - 2 * (lane % 4)), pitch = simt::pinned(z.pitch);
    const int columns = simt::pinned(z.columns - left - lane / 4),
              top = simt::pinned(share * kTile);
#pragma unroll
    for (int s = 0; s < kOwnTiles; ++s) {
#pragma unroll
      for (int e = 0; e < 16; ++e) {
        const int i = top + s * shares * kTile + e / 4 * 8 + e % 2, j = e / 2 % 2 * 8;
        if (i < rows && j < columns) visit(own[s].entries[e / 4][e % 4], corner[i * pitch + j]);
      }
    }
  };
  for_each_entry([](float& entry, float stored) { entry = stored * kScale; });

  for (int step = 0; step < steps; tiles += ++step) {
    const auto for_each_tile = [&](auto visit) {
#pragma unroll
      for (int s = 0; s < kOwnTiles; ++s) {
        if (const int tile = s * shares + share; tile <= step) visit(own[s], tile);
      }
    };
    simt::await_copies();
    simt::sync_block();
    fetch(shared.plain, &tiles->plain, step + 1);
    LeftTile weights = {};
    for_each_tile([&](LeftTile& entries, int tile) {
      SplitTile(entries).multiply(shared.weighted[tile], 1 / kScale, weights);
    });
    auto* const parts = shared.parts + (warp_in_block() - share);
#pragma unroll
    for (int q = 0; q < 4; ++q) {
      if (shares > 1) parts[share][q][lane] = weights.entries[q];
    }
    simt::await_copies();
    simt::sync_block();
    if (step + 1 < steps) fetch(shared.weighted, &tiles[step + 1].weighted, step + 2);
    if (share > step) continue;
    if (shares > 1) weights = {};
    for (int part = 0; shares > 1 && part < std::min<int>(shares, step + 1); ++part) {
#pragma unroll
      for (int q = 0; q < 4; ++q) {
        const Pack<float, 4> terms = parts[part][q][lane];
#pragma unroll
        for (int c = 0; c < 4; ++c) weights.entries[q][c] += terms[c];
      }
    }
    const SplitTile factor(weights);
    for_each_tile([&](LeftTile& entries, int tile) {
      factor.multiply(shared.plain[tile], -1 / kScale, entries);
    });
  }
  for_each_entry([](float entry, float& stored) { stored = entry * (1 / kScale); });
}

}  // namespace

int most_order_on_chip(simt::Device device) {
  constexpr int kMostSteps = 16;  // beyond that, a block has too few columns for what it reads
  int steps = kMostSteps;
  while (SharedLayout::bytes<StepStorage>(steps, kMostWarps) > device.shared_bytes) --steps;
  return steps * kTile;
}

void reflect_on_chip(simt::Stream stream, Arena arena, const Reflectors<float>& reflectors,
                     Stack<float> z) {
  const int steps = tiles_along(reflectors.order);
  StepTile* tiles = arena.take<StepTile>(z.count * count_tiles(reflectors.order));
  if (arena.only_measures()) return;
  simt::launch(prepare_kernel, z.count * steps, kWarpSize, stream, reflectors, tiles);
  const int shares = ceil_div(steps, kOwnTiles), strips = ceil_div(z.columns, kOwnColumns);
  const int blocks = ceil_div(strips, kMostWarps / shares),
            warps = ceil_div(strips, blocks) * shares;
  const int bytes = SharedLayout::bytes<StepStorage>(steps, warps);
  simt::launch(reflect_kernel, {z.count * blocks, warps * kWarpSize, bytes}, stream, tiles, steps,
               z, shares, blocks);
}

}  // namespace jaxsolve
