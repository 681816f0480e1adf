#include "qr/strips.h"

namespace jaxsolve {
namespace {

template <typename T>
__global__ void __launch_bounds__(kPanelRows<T>, 1)
    qr_panel_kernel(QrFactors<T> factors, TeamGrid grid, int rows_per_block, Peers peers) {
  const Stack<T> a = factors.packed;
  HouseholderPanel<T> panel(grid, a.columns, peers);
  const int64_t member = peers.group() * grid.members() + panel.member_in_block();
  const int j = panel.column(), top = peers.index() * rows_per_block;
  const bool exists = member < a.count && j < a.columns;
  const Column<T> column = {exists ? a.row(member, top) + j : a.data, a.pitch,
                            exists ? std::min(rows_per_block, a.rows - top) : 0};
  load_step(panel.entries, column, panel.first_row());
  panel.reduce();
#pragma unroll
  for (int i = 0; i < panel.kRows; ++i) {
    const int row = panel.row_of(i);
    if (top + row >= a.columns) column.set(row, panel.entries[i] * panel.scale);
  }
  if (!exists || !panel.is_on_top()) return;
#pragma unroll 4
  for (int k = 0; k < a.columns; ++k) {
    column.set(k, panel.top().at(k, j));
    factors.overlaps.row(member, k)[j] = panel.overlaps().at(k, j);
  }
}

constexpr int kMaxTopThreads = 128;

template <typename T>
struct TopStorage {
  Tile<T> reflectors, overlaps;

  constexpr explicit TopStorage(SharedLayout& layout)
      : reflectors(layout.take_tile<T>(kPanelWidth<T>, kPanelWidth<T>)),
        overlaps(layout.take_tile<T>(kPanelWidth<T>, kPanelWidth<T>)) {}

  JAXSOLVE_INLINE void fetch(const QrFactors<T>& panel, int64_t member) const {
    const int width = panel.packed.columns;
    for_each_place(kPanelWidth<T>, kPanelWidth<T>, [&](int i, int k) {
      const bool exists = i < width && k < width;
      const auto copy = [&](Tile<T> tile, Stack<T> source, bool is_stored) {
        simt::copy_async(&tile.at(i, k), source.row(member, i) + k, exists && is_stored);
      };
      copy(overlaps, panel.overlaps, true);
      if (i != k) copy(reflectors, panel.packed, i > k);
      if (i == k) reflectors.at(i, i) = T(1);
    });
  }
};

// A thread takes a column of x.
template <typename T, bool kAdjoint>
__global__ void __launch_bounds__(kMaxTopThreads)
    top_kernel(QrFactors<T> panel, Stack<T> weights, Stack<T> x, unsigned blocks) {
  constexpr int kWidth = kPanelWidth<T>;
  const auto storage = SharedLayout::place<TopStorage<T>>();
  const unsigned member = unsigned(simt::block()) / blocks;
  const unsigned j = unsigned(simt::block()) % blocks * simt::threads() + simt::thread();
  const int width = panel.packed.columns;
  storage.fetch(panel, member);
  const int length = j < unsigned(x.columns) ? width : 0;
  const Column<T> column = {x.row(member, 0) + j, x.pitch, length};
  const Column<T> weight = {weights.row(member, 0) + j, weights.pitch, x.rows > width ? length : 0};
  T sums[kWidth], row[kWidth];
  load_step(sums, weight, 0);
  await_tiles();

  constexpr int kAtOnce = 8;
  T values[kAtOnce];
#pragma unroll 1
  for (int first = 0; first < width; first += kAtOnce) {
    load_step(values, column, first);
#pragma unroll
    for (int r = 0; r < kAtOnce; ++r) {
      storage.reflectors.read(first + r, row);
#pragma unroll
      for (int k = 0; k < kWidth; ++k) sums[k] = multiply_add(conj(row[k]), values[r], sums[k]);
    }
  }
  substitute_block<!kAdjoint>(sums, storage.overlaps, [&](int k, T value) {
    const T tau = storage.overlaps.at(k, k);
    return (kAdjoint ? conj(tau) : tau) * value;
  });
  store_step(sums, weight, 0);
#pragma unroll 1
  for (int first = 0; first < width; first += kAtOnce) {
    load_step(values, column, first);
#pragma unroll
    for (int r = 0; r < kAtOnce; ++r) {
      storage.reflectors.read(first + r, row);
#pragma unroll
      for (int k = 0; k < kWidth; ++k) values[r] = multiply_add(-row[k], sums[k], values[r]);
    }
    store_step(values, column, first);
  }
}

// The same for few columns, with a team for each.
template <typename T>
__global__ void top_by_teams_kernel(QrFactors<T> panel, bool adjoint, Stack<T> weights,
                                    Stack<T> x) {
  constexpr int kWidth = kPanelWidth<T>;
  const auto storage = SharedLayout::place<TopStorage<T>>();
  const LaneGroup team = {kWidth};
  const unsigned teams = simt::threads() / kWidth, blocks = (x.columns + teams - 1) / teams;
  const unsigned member = unsigned(simt::block()) / blocks;
  const unsigned j = unsigned(simt::block()) % blocks * teams + simt::thread() / kWidth;
  const int width = panel.packed.columns, i = team.lane();
  storage.fetch(panel, member);
  const int length = j < unsigned(x.columns) ? width : 0;
  const Column<T> column = {x.row(member, 0) + j, x.pitch, length};
  const Column<T> weight = {weights.row(member, 0) + j, weights.pitch, x.rows > width ? length : 0};
  T value = column.get(i), sum = weight.get(i);
  await_tiles();
#pragma unroll 8
  for (int k = 0; k < kWidth; ++k)
    sum = multiply_add(conj(storage.reflectors.at(k, i)), team.broadcast(value, k), sum);
  sum =
      reflector_weight(team, width, adjoint, sum, [&](int k) { return storage.overlaps.at(k, i); });
  weight.set(i, sum);
#pragma unroll 8
  for (int k = 0; k < kWidth; ++k)
    value = multiply_add(-storage.reflectors.at(i, k), team.broadcast(sum, k), value);
  column.set(i, value);
}

template <typename T>
__global__ void __launch_bounds__(kMaxStripThreads, 1)
    column_kernel(QrFactors<T> factors, bool adjoint, Stack<T> x) {
  const unsigned member = unsigned(simt::block()) / x.columns;
  const Column<T> column = {x.row(member, 0) + unsigned(simt::block()) % x.columns, x.pitch,
                            x.rows};
  SharedLayout::place<Strips<T>>(factors.packed.columns, simt::threads())
      .reflect(corner_of(factors.packed, member), corner_of(factors.overlaps, member), adjoint,
               column);
}

}  // namespace

template <typename T>
void reduce_panel(simt::Stream stream, PostOffice& post, QrFactors<T> panel) {
  const auto launch = [&](int64_t first, int64_t members, int rows_per_block, Peers peers) {
    const int rows = std::min(rows_per_block, panel.packed.rows);
    if constexpr (sizeof(T) <= 8) {
      if (panel.packed.columns > kPanelWidth<T> / 2 &&
          (peers.count > 1 || 3 * rows > kPanelRows<T>))
        return reduce_tall_panel(stream, panel.members(first, members), rows, peers);
    }
    // Peers need threads for their messages, so there a team is a whole panel wide.
    const auto grid =
        TeamGrid::covering<T>(rows, peers.count > 1 ? kPanelWidth<T> : panel.packed.columns);
    const int bytes = SharedLayout::bytes<typename HouseholderPanel<T>::Storage>(grid, peers.count);
    simt::launch(
        qr_panel_kernel<T>,
        {ceil_div(members, grid.members()) * peers.count, grid.threads(), bytes, peers.count},
        stream, panel.members(first, members), grid, rows, peers);
  };
  share_panels<T>(stream, post, panel.packed.count, panel.packed.rows, launch);
}

template <typename T>
void reflect_top(simt::Stream stream, QrFactors<T> panel, bool adjoint, Stack<T> weights,
                 Stack<T> x) {
  constexpr int kTeamThreads = 256, kTeams = kTeamThreads / kPanelWidth<T>;
  if (const int64_t blocks = x.count * ceil_div(x.columns, kTeams);
      blocks <= 2 * simt::current_device().multiprocessors) {
    return simt::launch(top_by_teams_kernel<T>,
                        {blocks, kTeamThreads, SharedLayout::bytes<TopStorage<T>>()}, stream, panel,
                        adjoint, weights, x);
  }
  const unsigned blocks = ceil_div(x.columns, kMaxTopThreads);
  const int threads = round_up(ceil_div(x.columns, blocks), kWarpSize);
  simt::launch(adjoint ? top_kernel<T, true> : top_kernel<T, false>,
               {x.count * blocks, threads, SharedLayout::bytes<TopStorage<T>>()}, stream, panel,
               weights, x, blocks);
}

template <typename T>
void reflect_columns(simt::Stream stream, QrFactors<T> factors, bool adjoint, Stack<T> x) {
  const int n = factors.packed.columns;
  const int threads = threads_for_strips<T>(x.rows, n, x.count * x.columns);
  simt::launch(column_kernel<T>,
               {x.count * x.columns, threads, SharedLayout::bytes<Strips<T>>(n, threads)}, stream,
               factors, adjoint, x);
}

#define INSTANTIATE(T)                                                             \
  template void reduce_panel(simt::Stream, PostOffice&, QrFactors<T>);             \
  template void reflect_top(simt::Stream, QrFactors<T>, bool, Stack<T>, Stack<T>); \
  template void reflect_columns(simt::Stream, QrFactors<T>, bool, Stack<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
