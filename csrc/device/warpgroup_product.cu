// Large products of floats on Hopper, with the halves and the short sums of strip_product.h.
//
// A block takes tile after tile. Two groups of four warps take turns to fetch a step of the
// factors, split it, and fill one of a ring of stages. Two more multiply half of the tile each.
#include "device/product_job.h"
#include "device/warpgroup.h"

namespace jaxsolve {
namespace {

constexpr int kGroupThreads = 4 * kWarpSize, kThreads = 4 * kGroupThreads;
constexpr int kTileLines = 4 * kStripLines, kDepth = kStripDepth<float>;
constexpr int kStages = 4;

struct Tiling {
  unsigned down, across, tiles, steps, blocks;
};

// A line has the high halves of its depths and then the low ones.
struct SplitLines {
  Pack<simt::Halves, 4> chunks[kTileLines][8];
};

struct Stage {
  SplitLines left, right;
};

#ifdef JAXSOLVE_HAS_WARPGROUPS

struct Ring {
  Stage stages[kStages];
  simt::PhaseBarrier filled[kStages], emptied[kStages];
};

struct TilePlace {
  unsigned member, top, left;

  JAXSOLVE_INLINE TilePlace(const Tiling& tiling, unsigned tile)
      : member(tile / tiling.across / tiling.down),
        top(tile / tiling.across % tiling.down * kTileLines),
        left(tile % tiling.across * kTileLines) {}
};

// Place 8 i + g of a strip has line `first_line(g)` + i, which leaves a lane whole chunks of the
// result.
JAXSOLVE_INLINE int first_line(unsigned g) { return (g % 2 * 4 + g / 2) * kLaneLines; }

// A lane's four lines of a strip, at a quarter of a step's depths. Lanes are so placed that each
// eight read long runs of global memory, and write to all banks of shared memory.
template <bool kLinesAreRows>
class Fetched {
 public:
  // What lies beyond the matrix is zero.
  JAXSOLVE_INLINE Fetched(Corner<const float> lines, int depth) {
    const auto from = [](Corner<const float> corner, int line, int depth) {
      return kLinesAreRows ? corner.from(line, depth) : corner.from(depth, line);
    };
    const Corner<const float> strip = from(lines, 0, depth);
    const Corner<const float> mine = from(strip, first_line(group()), 4 * quarter());
    const auto fetch = [&](bool is_inside) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const auto place =
            kLinesAreRows ? from(mine, i % 4, i / 4 * 16) : from(mine, 0, i / 4 * 16 + i % 4);
        chunks_[i] = {};
        if (is_inside || (place.rows > 0 && place.columns > 0))
          chunks_[i] = *reinterpret_cast<const Chunk<float>*>(place.data);
      }
    };
    static_assert(kDepth == kStripLines);
    strip.rows >= kDepth&& strip.columns >= kDepth ? fetch(true) : fetch(false);
  }

  JAXSOLVE_INLINE void split(SplitLines& lines, int strip_index) const {
    auto* const strip = lines.chunks + strip_index * kStripLines + group();
#pragma unroll
    for (int i = 0; i < kLaneLines; ++i) {
      const auto entry = [&](int d) {
        return StripOperand<float>::kScale *
               (kLinesAreRows ? chunks_[d / 4 * 4 + i][d % 4] : chunks_[d][i]);
      };
      Pack<simt::Halves, 4> high, low;
#pragma unroll
      for (int p = 0; p < 4; ++p)
        split_into_halves(entry(2 * p), entry(2 * p + 1), high[p], low[p]);
      store(strip[8 * i][quarter() ^ group()], high);
      store(strip[8 * i][(quarter() + 4) ^ group()], low);
    }
  }

 private:
  static JAXSOLVE_INLINE unsigned group() {
    const unsigned lane = warp_lane();
    return kLinesAreRows ? lane / 4 % 2 * 4 + lane / 8 : lane % 8;
  }
  static JAXSOLVE_INLINE unsigned quarter() {
    return kLinesAreRows ? warp_lane() % 4u : warp_lane() / 8u;
  }

  // As words, since halves would move one pair at a time.
  static JAXSOLVE_INLINE void store(Pack<simt::Halves, 4>& place, Pack<simt::Halves, 4> halves) {
    Pack<uint32_t, sizeof halves / 4> words;
    std::memcpy(&words, &halves, sizeof words);
    reinterpret_cast<decltype(words)&>(place) = words;
  }

  Chunk<float> chunks_[8];
};

template <ProductForm kForm>
JAXSOLVE_INLINE void fill_stages(const Products<float>& job, const Tiling& tiling, Ring& ring,
                                 unsigned warp) {
  const int strip = warp % 4;
  unsigned step = warp / 4, first = 0;
#pragma unroll 1
  for (unsigned tile = simt::block(); tile < tiling.tiles; tile += tiling.blocks) {
    const TilePlace place(tiling, tile);
    const auto rows = job.left_lines<kForm>(place.member, place.top + strip * kStripLines);
    const auto columns = job.right_lines<kForm>(place.member, place.left + strip * kStripLines);
#pragma unroll 1
    for (; step < first + tiling.steps; step += 2) {
      const Fetched<kLeftByRows<kForm>> left(rows, (step - first) * kDepth);
      const Fetched<kRightByRows<kForm>> right(columns, (step - first) * kDepth);
      Stage& stage = ring.stages[step % kStages];
      ring.emptied[step % kStages].await(~(step / kStages) & 1);
      left.split(stage.left, strip);
      right.split(stage.right, strip);
      ring.filled[step % kStages].arrive();
    }
    first += tiling.steps;
  }
}

template <ProductForm kForm>
JAXSOLVE_INLINE void multiply_stages(const Products<float>& job, const Tiling& tiling, Ring& ring,
                                     unsigned warp) {
  constexpr bool kSubtract = kForm == ProductForm::kSubtractTransposed;
  const unsigned lane = warp_lane();
  unsigned step = 0;
  float piece[16][4] = {};
#pragma unroll 1
  for (unsigned tile = simt::block(); tile < tiling.tiles; tile += tiling.blocks) {
    const TilePlace place(tiling, tile);
    const Corner<float> mine =
        corner_of(job.result, place.member)
            .from(place.top + warp / 2 * kStripLines + first_line(lane / 4) + warp % 2 * 2,
                  place.left + lane % 4 * 4);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const Corner<float> line = mine.from(row, lane % 4 * (kStripLines - 4));
      if (kSubtract && line.rows > 0 && line.columns > 0) simt::prefetch(line.data);
    }
    float sums[16][4] = {};
#pragma unroll 1
    for (const unsigned end = step + tiling.steps; step < end; ++step) {
      const Stage& stage = ring.stages[step % kStages];
      ring.filled[step % kStages].await(step / kStages & 1);
      // Low times high, high times low, and then high times high: the small terms first.
      simt::multiply_lines<040, 062, 004, 026, 000, 022>(piece, stage.left.chunks + warp / 4 * 64,
                                                         stage.right.chunks);
      ring.emptied[step % kStages].arrive();
#pragma unroll
      for (int e = 0; e < 64; ++e) sums[e / 4][e % 4] += piece[e / 4][e % 4];
    }

    // Chunk 2 s + e of a row is sums[4 s][e] to sums[4 s + 3][e].
    const auto for_each_chunk = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const Corner<float> chunk = mine.from(i / 8, i % 8 * 16);
        visit(i, reinterpret_cast<Chunk<float>*>(chunk.data), chunk.rows > 0 && chunk.columns > 0);
      }
    };
    if constexpr (kSubtract) {
      for_each_chunk([&](int i, const Chunk<float>* place, bool exists) {
        const Chunk<float> old = exists ? *place : Chunk<float>{};
#pragma unroll
        for (int c = 0; c < 4; ++c) piece[i][c] = old[c];
      });
      simt::sync_warp();  // or ptxas puts each load off until it is needed
    }
    for_each_chunk([&](int i, Chunk<float>* place, bool exists) {
      Chunk<float> chunk;
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        const float sum =
            StripOperand<float>::kUnitOfSums * sums[i % 8 / 2 * 4 + c][i / 8 * 2 + i % 2];
        chunk[c] = kSubtract ? piece[i][c] - sum : sum;
      }
      if (exists) *place = chunk;
    });
  }
}

#endif

template <ProductForm kForm>
__global__ void JAXSOLVE_WARPGROUP_BOUNDS(kThreads)
    warpgroup_product_kernel(const __grid_constant__ Products<float> job,
                             const __grid_constant__ Tiling tiling) {
#ifdef JAXSOLVE_HAS_WARPGROUPS
  Ring& ring = simt::shared_for_products<Ring>();
  if (simt::thread() < kStages) {
    ring.filled[simt::thread()].start(kGroupThreads);
    ring.emptied[simt::thread()].start(2 * kGroupThreads);
  }
  simt::sync_block();
  const int warp = simt::shuffle(warp_in_block(), 0, kWarpSize);
  if (warp < 8) {
    simt::give_up_registers<96>();
    fill_stages<kForm>(job, tiling, ring, warp);
  } else {
    simt::take_registers<160>();
    multiply_stages<kForm>(job, tiling, ring, warp - 8);
  }
#endif
}

bool has_whole_chunks(Stack<const float> matrices) {
  const uintptr_t start = reinterpret_cast<uintptr_t>(matrices.data) / sizeof(float);
  return (start | matrices.stride | matrices.pitch | matrices.columns) % kChunkSize<float> == 0;
}

}  // namespace

template <ProductForm kForm>
bool try_warpgroup_product(simt::Stream stream, const Products<float>& job) {
  const Stack<float>& result = job.result;
  const int64_t down = ceil_div(result.rows, kTileLines),
                across = ceil_div(result.columns, kTileLines);
  const int64_t tiles = result.count * down * across, steps = ceil_div(job.depth, kDepth);
  const int processors = simt::current_device().multiprocessors;
  const bool pays =
      2 * tiles >= processors && steps > 1 &&
      2 * int64_t{result.rows} * result.columns >= down * across * kTileLines * kTileLines;
  if (!pays || tiles * steps > kMaxInt || !has_whole_chunks(job.left) ||
      !has_whole_chunks(job.right) || !has_whole_chunks(result) ||
      !simt::has_warpgroups(warpgroup_product_kernel<kForm>)) {
    return false;
  }
  const Tiling tiling = {unsigned(down), unsigned(across), unsigned(tiles), unsigned(steps),
                         unsigned(std::min<int64_t>(tiles, processors))};
  simt::launch(warpgroup_product_kernel<kForm>,
               {tiling.blocks, kThreads, kStages * (sizeof(Stage) + 2 * sizeof(uint64_t))}, stream,
               job, tiling);
  return true;
}

template bool try_warpgroup_product<ProductForm::kPlain>(simt::Stream, const Products<float>&);
template bool try_warpgroup_product<ProductForm::kRightTransposed>(simt::Stream,
                                                                   const Products<float>&);
template bool try_warpgroup_product<ProductForm::kSubtractTransposed>(simt::Stream,
                                                                      const Products<float>&);

}  // namespace jaxsolve
