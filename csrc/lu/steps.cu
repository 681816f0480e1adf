#include "lu/lu.h"
#include "systems/pivoting.h"

namespace jaxsolve {
namespace {

// Rows pass between global memory and their threads through shared memory, `kStep` of a warp's at
// a time, so that the lanes read and write neighbouring entries.
template <typename T>
class RowPort {
 public:
  static constexpr int kWidth = kPanelWidth<T>;

  constexpr RowPort(SharedLayout& layout, int warps)
      : all_(layout.take_tile<T>(warps * kStep, kWidth)) {}

  // The warp's rows are those from `top` on.
  JAXSOLVE_INLINE void load(T (&row)[kWidth], Stack<T> panel, int64_t member, int top) const {
#pragma unroll
    for (int half = 0; half < kWarpSize; half += kStep) {
      const int j = warp_lane() % kWidth;
#pragma unroll
      for (int step = 0; step < kStep; step += kRowsAtOnce) {
        const int r = step + warp_lane() / kWidth, i = top + half + r;
        simt::copy_async(&mine().at(r, j), panel.row(member, i) + j,
                         i < panel.rows && j < panel.columns);
      }
      simt::await_copies();
      simt::sync_warp();
      if (half == 0 || warp_lane() >= half) mine().read(warp_lane() % kStep, row);
      simt::sync_warp();
    }
  }

  JAXSOLVE_INLINE void store(const T (&row)[kWidth], Stack<T> panel, int64_t member,
                             int position) const {
#pragma unroll 1
    for (const int half : Steps<>{0, kWarpSize}) {
      if (warp_lane() / kStep == half / kStep) mine().write(warp_lane() % kStep, row);
      simt::sync_warp();
      const int j = warp_lane() % kWidth;
#pragma unroll 4
      for (int step = 0; step < kStep; step += kRowsAtOnce) {
        const int r = step + warp_lane() / kWidth;
        const int i = Team<kWarpSize>::broadcast(position, half + r);
        if (i >= 0 && j < panel.columns) panel.row(member, i)[j] = mine().at(r, j);
      }
      simt::sync_warp();
    }
  }

 private:
  static constexpr int kRowsAtOnce = kWarpSize / kWidth;

  JAXSOLVE_INLINE Tile<T> mine() const { return all_.from(warp_in_block() * kStep, 0); }

  Tile<T> all_;
};

template <typename T>
struct PanelStorage {
  RowPort<T> port;
  PivotedPanel<T, kPanelWidth<T>> panel;

  constexpr PanelStorage(SharedLayout& layout, int warps, int peers)
      : port(layout, warps), panel(layout, warps, peers) {}
};

template <typename T>
JAXSOLVE_INLINE Column<T> column_from(const PanelStep<T>& step, int64_t member, int top, int j) {
  return {step.factors.triangles.row(member, top) + j, step.n(), step.n() - top};
}

template <typename T>
__global__ void __launch_bounds__(kPanelRows<T>, 1)
    lu_panel_kernel(PanelStep<T> step, int64_t first_member, Peers peers) {
  constexpr int kWidth = kPanelWidth<T>;
  const int warps = simt::threads() / kWarpSize, first = step.first;
  const auto storage = SharedLayout::place<PanelStorage<T>>(warps, peers.count);
  const int64_t member = first_member + peers.group();
  const Stack<T> panel = step.factors.triangles.part(first, first, step.n() - first, step.width());
  const int i = peers.index() * simt::threads() + simt::thread();
  int* order = step.factors.order + member * step.n() + first;
  const int origin = i < panel.rows ? order[i] : 0;

  T row[kWidth];
  storage.port.load(row, panel, member, i - warp_lane());
  const auto outcome =
      storage.panel.eliminate(row, i < panel.rows ? i : -1, panel.columns, first, warps, peers);
  storage.port.store(row, panel, member, outcome.position);
  if (outcome.position >= 0) order[outcome.position] = origin;
  if (peers.index() > 0) return;
  if (step.factors.pivots != nullptr && simt::thread() < panel.columns) {
    step.factors.pivots[member * step.n() + first + simt::thread()] = first + outcome.exchange;
  }

  simt::sync_block();
  const RowMoves<kWidth>& moves = *storage.panel.moves;
  if (const int c = simt::thread(); c < kWidth) {
    step.moves[member].sources[c] = moves.sources[c];
    step.moves[member].destinations[c] = moves.destinations[c];
  }
  if (simt::thread() == 0 && outcome.status != kOk && step.factors.status[member] == kOk) {
    step.factors.status[member] = outcome.status;
  }
  // Every block of the next launch reads these columns, so they cannot move there.
#pragma unroll 1
  for (int j = step.begin + simt::thread(); j < first; j += simt::threads()) {
    move_rows<T>(moves, column_from(step, member, first, j));
  }
}

constexpr int kRowsThreads = 128;

template <typename T>
struct RowsStorage {
  Tile<T> multipliers;
  RowMoves<kPanelWidth<T>>* moves;

  constexpr RowsStorage(SharedLayout& layout, int known)
      : multipliers(layout.take_tile<T>(kPanelWidth<T>, known + kPanelWidth<T>)),
        moves(layout.take<RowMoves<kPanelWidth<T>>>(1)) {}
};

// A thread takes a column: first the `right` ones from `first_right` on, then the `left` ones.
template <typename T>
__global__ void __launch_bounds__(kRowsThreads, sizeof(T) == 4 ? 4 : 2)
    rows_kernel(PanelStep<T> step, int left, int first_right, int right, unsigned blocks) {
  constexpr int kWidth = kPanelWidth<T>, kAtOnce = 4 * kChunkSize<T>;
  const int known = step.first - step.begin;
  const auto storage = SharedLayout::place<RowsStorage<T>>(known);
  const unsigned member = unsigned(simt::block()) / blocks;
  const int start = unsigned(simt::block()) % blocks * kRowsThreads, index = start + simt::thread();
  if (start < right) {
    stage<T>(storage.multipliers,
             step.factors.triangles.part(step.first, step.begin, kWidth, known + kWidth), member);
  }
  if (const int c = simt::thread(); c < kWidth) {
    storage.moves->sources[c] = step.moves[member].sources[c];
    storage.moves->destinations[c] = step.moves[member].destinations[c];
  }
  await_tiles();
  const int j = index < right ? first_right + index : index - right;
  if (index >= right + left) return;
  const Column<T> below = column_from(step, member, step.first, j);
  const Column<const T> above = {step.factors.triangles.row(member, step.begin) + j, step.n(),
                                 index < right ? known : 0};
  T values[kWidth], next[kAtOnce];
  load_step(next, above, 0);
  lift_rows<kWidth>(*storage.moves, below, values);
  if (index < right) {
#pragma unroll 1
    for (const int k : Steps<kAtOnce>{0, known}) {
      T earlier[kAtOnce];
      std::memcpy(earlier, next, sizeof next);
      load_step(next, above, k + kAtOnce);
#pragma unroll
      for (int r = 0; r < kWidth; ++r) {
        T multipliers[kAtOnce];
        storage.multipliers.from(0, k).read(r, multipliers);
#pragma unroll
        for (int c = 0; c < kAtOnce; ++c)
          values[r] = multiply_add(-multipliers[c], earlier[c], values[r]);
      }
    }
    substitute_block<false>(values, storage.multipliers.from(0, known),
                            [](int, T value) { return value; });
  }
  store_step(values, below, 0);
}

}  // namespace

template <typename T>
void eliminate_panel(simt::Stream stream, PostOffice& post, PanelStep<T> step) {
  share_panels<T>(
      stream, post, step.factors.triangles.count, step.n() - step.first,
      [&](int64_t first_member, int64_t members, int threads, Peers peers) {
        const int bytes = SharedLayout::bytes<PanelStorage<T>>(threads / kWarpSize, peers.count);
        simt::launch(lu_panel_kernel<T>, {members * peers.count, threads, bytes, peers.count},
                     stream, step, first_member, peers);
      });
}

template <typename T>
void find_rows(simt::Stream stream, PanelStep<T> step, int left, int start, int end) {
  const int right = std::max(end - start, 0);
  const unsigned blocks = ceil_div(left + right, kRowsThreads);
  simt::launch(rows_kernel<T>,
               {step.factors.triangles.count * blocks, kRowsThreads,
                SharedLayout::bytes<RowsStorage<T>>(step.first - step.begin)},
               stream, step, left, start, right, blocks);
}

#define INSTANTIATE(T)                                                    \
  template void eliminate_panel(simt::Stream, PostOffice&, PanelStep<T>); \
  template void find_rows(simt::Stream, PanelStep<T>, int, int, int);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
