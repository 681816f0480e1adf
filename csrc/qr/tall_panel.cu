// The steps of householder.h for a tall panel, where they are bound by shared memory. Here a lane
// has four columns of some rows, so each entry of a reflector that it fetches serves four times.
#include "device/corner.h"
#include "qr/householder.h"

namespace jaxsolve {
namespace {

constexpr int kWidth = kWarpSize, kOwnColumns = 4, kGroupLanes = kWidth / kOwnColumns;

// A group of lanes has every so many rows. With at least `kWidth` groups, each row of the triangle
// is the first of its group.
constexpr int kLeastThreads = kWidth * kGroupLanes, kMaxThreads = 512;

template <typename T>
constexpr int kOwnRows = kPanelRows<T> * kGroupLanes / kMaxThreads;

template <typename T>
struct Storage {
  Tile<T> vectors;  // a row for each group
  T* of_warps;      // two sets, which take turns: the heads, then each warp's sums
  Shares<T>*of_block, *of_peers;

  constexpr Storage(SharedLayout& layout, int warps, int peers)
      : vectors{layout.take<T>(warps * kWarpSize / kGroupLanes * kPitch), kPitch},
        of_warps(layout.take<T>(2 * (kMaxThreads + kWidth))),
        of_block(layout.take<Shares<T>>(kWidth)),
        of_peers(layout.take<Shares<T>>(peers > 1 ? peers * kWidth : 0)) {}

  static constexpr int kPitch = kOwnRows<T> + kChunkSize<T>;
};

// In short sums, which keep R's error from growing with the rows.
template <int kCount, typename T, typename Term>
JAXSOLVE_INLINE T add_up(int first, Term term) {
  if constexpr (kCount == 1) {
    return term(first);
  } else {
    return add_up<kCount / 2, T>(first, term) + add_up<kCount / 2, T>(first + kCount / 2, term);
  }
}

template <typename T>
class TallPanel {
 public:
  JAXSOLVE_INLINE TallPanel(QrFactors<T> factors, int rows_per_block, Peers peers)
      : factors_(factors.members(peers.group(), 1)),
        peers_(peers),
        storage_(SharedLayout::place<Storage<T>>(warps_in_block(), peers.count)),
        part_(corner_of(factors_.packed, 0).from(peers.index() * rows_per_block, 0)) {
    part_.rows = std::min(part_.rows, rows_per_block);
  }

  JAXSOLVE_INLINE void reduce() {
    for (int i = simt::thread(); i < 2 * (kMaxThreads + kWidth); i += simt::threads())
      storage_.of_warps[i] = T(0);
    for_each_unit([&](int i, int c, const auto& stored, bool exists) {
      const auto unit = exists ? stored : std::decay_t<decltype(stored)>{};
      std::memcpy(&entries_[i][c], &unit, sizeof unit);
    });
    const R up = lift(1);
    multiply_columns({up, up, up, up});
    simt::sync_block();
#pragma unroll 1
    for (int first = 0; first < width(); first += kOwnColumns) {
#pragma unroll
      for (int c = 0; c < kOwnColumns; ++c) {
        if (first + c < width()) step(first + c, c);
      }
    }
    T scales[kOwnColumns];
    deal(scale_ * lift(1), scales);
    const R down = lift(-1);
    multiply_columns({down, down, down, down});
    multiply_columns<T>(scales);
    for_each_unit([&](int i, int c, auto& stored, bool exists) {
      std::decay_t<decltype(stored)> unit;
      std::memcpy(&unit, &entries_[i][c], sizeof unit);
      if (exists && (i > 0 || !is_within_top(width()))) stored = unit;
    });
  }

 private:
  using R = Real<T>;
  static constexpr int kRows = kOwnRows<T>;

  static JAXSOLVE_INLINE R lift(int sign) { return Binary<R>::power(sign * kHouseholderLift<R>); }
  static JAXSOLVE_INLINE int group() { return unsigned(simt::thread()) / kGroupLanes; }
  static JAXSOLVE_INLINE int place() { return unsigned(simt::thread()) % kGroupLanes; }
  JAXSOLVE_INLINE int width() const { return part_.columns; }

  JAXSOLVE_INLINE bool is_within_top(int rows) const {
    return peers_.index() == 0 && group() < rows;
  }

  // Calls `visit(i, c, stored, exists)` for the lane's entries, or for whole chunks of them.
  template <typename Visit>
  JAXSOLVE_INLINE void for_each_unit(Visit visit) const {
    const unsigned groups = unsigned(simt::threads()) / kGroupLanes;
    const Corner<T> mine = part_.from(group(), place() * kOwnColumns);
    const auto go_by = [&](auto unit) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        T* row = simt::advanced(mine.data, i * groups, mine.pitch * unsigned{sizeof(T)});
#pragma unroll
        for (int c = 0; c < kOwnColumns; c += sizeof unit / sizeof(T)) {
          visit(i, c, reinterpret_cast<decltype(unit)&>(row[c]),
                int(i * groups) < mine.rows && c < mine.columns);
        }
      }
    };
    part_.has_whole_chunks() ? go_by(Chunk<T>{}) : go_by(Pack<T, 1>{});
  }

  template <typename Factor = R>
  JAXSOLVE_INLINE void multiply_columns(const Factor (&factors)[kOwnColumns]) {
#pragma unroll
    for (int e = 0; e < kRows * kOwnColumns; ++e) {
      T& entry = entries_[e / kOwnColumns][e % kOwnColumns];
      entry = entry * factors[e % kOwnColumns];
    }
  }

  // Lane j gives the value of column j.
  static JAXSOLVE_INLINE void deal(T value, T (&of_own)[kOwnColumns]) {
#pragma unroll
    for (int c = 0; c < kOwnColumns; ++c)
      of_own[c] = Team<kWarpSize>::broadcast(value, place() * kOwnColumns + c);
  }

  // Lane j gets the sum of column j over the whole panel, and its entry in row k.
  JAXSOLVE_INLINE Shares<T> across_rows(T (&sums)[kOwnColumns], int k) {
    const int j = warp_lane(), own_group = unsigned(j) / kGroupLanes;
#pragma unroll
    for (int half = kOwnColumns / 2; half > 0; half /= 2) {
#pragma unroll
      for (int c = 0; c < half; ++c) {
        const T lower = sums[c], upper = sums[c + half];
        const bool is_upper = own_group & half;
        sums[c] = (is_upper ? upper : lower) +
                  Team<kWarpSize>::broadcast(is_upper ? lower : upper, j ^ half * kGroupLanes);
      }
    }
    T* heads = storage_.of_warps + k % 2 * (kMaxThreads + kWidth);
    heads[(1 + warp_in_block()) * kWidth + place() * kOwnColumns + own_group] = sums[0];
    if (group() == k) Tile<T>{heads + place() * kOwnColumns, 0}.write(0, entries_[0]);
    simt::sync_block();
    const auto of_block = [&] {
      const auto term = [&](int warp) { return heads[(1 + warp) * kWidth + j]; };
      const T sum = add_up<8, T>(0, term);
      return Shares<T>{warps_in_block() > 8 ? sum + add_up<8, T>(8, term) : sum, heads[j]};
    };
    if (peers_.count == 1) return of_block();
    if (warp_in_block() == 0) storage_.of_block[j] = of_block();
    sizeof(Shares<T>) == kPayloadBytes ? simt::sync_warp() : simt::sync_block();
    using Record = Pack<Shares<T>, kWidth>;
    peers_.gather(*reinterpret_cast<Record*>(storage_.of_block),
                  reinterpret_cast<Record*>(storage_.of_peers));
    const Shares<T>* all = storage_.of_peers + j;
    T sum = T(0);
#pragma unroll 1
    for (int first = 0; first < peers_.count; first += 8) {
      sum = sum + add_up<8, T>(first, [&](int peer) {
              return peer < peers_.count ? all[peer * kWidth].sum : T(0);
            });
    }
    return {sum, all->of_top};
  }

  // Column k is a lane's column `own`.
  JAXSOLVE_INLINE void step(int k, int own) {
    T vector[kRows];
    if (place() == k / kOwnColumns) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) vector[i] = entries_[i][own];
      if (is_within_top(k + 1)) vector[0] = T(0);
      storage_.vectors.write(group(), vector);
    }
    simt::sync_warp();
    storage_.vectors.read(group(), vector);
    T sums[kOwnColumns] = {};
#pragma unroll
    for (int e = 0; e < kRows * kOwnColumns; ++e) {
      T& sum = sums[e % kOwnColumns];
      sum = multiply_add(conj(vector[e / kOwnColumns]), entries_[e / kOwnColumns][e % kOwnColumns],
                         sum);
    }
    const auto [sum, head] = across_rows(sums, k);

    const int j = warp_lane();
    const T pivot = Team<kWarpSize>::broadcast(head, k);
    const R tail_square = Team<kWarpSize>::broadcast(real(sum), k);
    const Householder<T> reflector(pivot, tail_square, is_worth_reflecting(pivot, tail_square));
    const T overlap = multiply_add(conj(reflector.tail_factor), sum, head);
    const T weight = j > k ? conj(reflector.scale) * overlap : T(0);
    T factors[kOwnColumns];
    deal(weight * reflector.tail_factor, factors);
#pragma unroll
    for (int e = 0; e < kRows * kOwnColumns; ++e) {
      T& entry = entries_[e / kOwnColumns][e % kOwnColumns];
      entry = multiply_add(-vector[e / kOwnColumns], factors[e % kOwnColumns], entry);
    }
    if (j == k) scale_ = reflector.tail_factor;
    if (peers_.index() > 0 || warp_in_block() != k % 8 || j >= width()) return;
    part_.from(k, j).data[0] =
        j < k ? head * scale_ : (j == k ? reflector.image : head - weight) * lift(-1);
    if (j <= k) factors_.overlaps.row(0, k)[j] = j == k ? reflector.scale : overlap * scale_;
    if (j < k) factors_.overlaps.row(0, j)[k] = conj(overlap * scale_);
  }

  const QrFactors<T> factors_;
  Peers peers_;
  const Storage<T> storage_;
  Corner<T> part_;
  T entries_[kRows][kOwnColumns];
  T scale_ = T(0);  // of the lane's column of V
};

template <typename T>
__global__ void __launch_bounds__(kMaxThreads, 1)
    tall_panel_kernel(QrFactors<T> factors, int rows_per_block, Peers peers) {
  TallPanel<T>(factors, rows_per_block, peers).reduce();
}

}  // namespace

template <typename T>
void reduce_tall_panel(simt::Stream stream, QrFactors<T> panel, int rows_per_block, Peers peers) {
  static_assert(kPanelWidth<T> == kWidth);
  const int threads = std::max(
      round_up(ceil_div(rows_per_block, kOwnRows<T>) * kGroupLanes, kWarpSize), +kLeastThreads);
  const int bytes = SharedLayout::bytes<Storage<T>>(threads / kWarpSize, peers.count);
  simt::launch(tall_panel_kernel<T>,
               {panel.packed.count * peers.count, threads, bytes, peers.count}, stream, panel,
               rows_per_block, peers);
}

#define INSTANTIATE(T) template void reduce_tall_panel(simt::Stream, QrFactors<T>, int, Peers);
JAXSOLVE_FOR_EACH_REAL(INSTANTIATE)
INSTANTIATE(Complex<float>)

}  // namespace jaxsolve
