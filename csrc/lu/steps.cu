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
struct Step {
  SquareFactors<T> factors;
  RowMoves<kPanelWidth<T>>* moves;
  int begin, first;

  constexpr int n() const { return factors.triangles.rows; }
  constexpr int width() const { return std::min(+kPanelWidth<T>, n() - first); }

  JAXSOLVE_INLINE Column<T> column(int64_t member, int top, int j) const {
    return {factors.triangles.row(member, top) + j, n(), n() - top};
  }
};

template <typename T>
__global__ void __launch_bounds__(kPanelRows<T>, 1)
    lu_panel_kernel(Step<T> step, int64_t first_member, Peers peers) {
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
    move_rows<T>(moves, step.column(member, first, j));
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

// A thread takes a column: first those right of the panel, then those left of `begin`.
template <typename T>
__global__ void __launch_bounds__(kRowsThreads, sizeof(T) == 4 ? 6 : 2)
    rows_kernel(Step<T> step, unsigned blocks) {
  constexpr int kWidth = kPanelWidth<T>;
  const int known = step.first - step.begin, right = step.n() - step.first - step.width();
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
  const int j = index < right ? step.first + kWidth + index : index - right;
  if (index >= right + step.begin) return;
  move_rows<T>(*storage.moves, step.column(member, step.first, j));
  if (index >= right) return;

  const Column<T> column = step.column(member, step.begin, j);
#pragma unroll 1
  for (const int done : Steps<>{0, kWidth}) {
    T values[kStep];
    load_step(values, column, known + done);
    subtract_known(values, storage.multipliers.from(done, 0), column, 0, known + done);
    solve_step<false>(values, {storage.multipliers.from(0, known), nullptr, true}, done);
    store_step(values, column, known + done);
  }
}

}  // namespace

template <typename T>
void eliminate_panel(simt::Stream stream, PostOffice& post, SquareFactors<T> factors,
                     RowMoves<kPanelWidth<T>>* moves, int begin, int first) {
  const Step<T> step = {factors, moves, begin, first};
  const int64_t batch = factors.triangles.count;
  share_panels<T>(
      stream, post, batch, step.n() - first,
      [&](int64_t first_member, int64_t members, int threads, Peers peers) {
        const int bytes = SharedLayout::bytes<PanelStorage<T>>(threads / kWarpSize, peers.count);
        simt::launch(lu_panel_kernel<T>, {members * peers.count, threads, bytes, peers.count},
                     stream, step, first_member, peers);
      });
  const unsigned blocks = ceil_div(step.n() - (first + step.width() - begin), kRowsThreads);
  simt::launch(rows_kernel<T>,
               {batch * blocks, kRowsThreads, SharedLayout::bytes<RowsStorage<T>>(first - begin)},
               stream, step, blocks);
}

#define INSTANTIATE(T)                                                       \
  template void eliminate_panel(simt::Stream, PostOffice&, SquareFactors<T>, \
                                RowMoves<kPanelWidth<T>>*, int, int);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
