#include "device/messages.h"
#include "device/row_grid.h"
#include "device/shared_layout.h"
#include "triangular/bands.h"

namespace jaxsolve {
namespace {

constexpr int kMaxLeafThreads = 128;

template <typename T>
struct Leaf {
  Tile<T> tile;
  Divisor<T>* diagonal;

  constexpr Leaf(SharedLayout& layout, int n)
      : tile(layout.take_tile<T>(n, n)), diagonal(layout.take<Divisor<T>>(padded(n))) {}
};

template <typename T, bool kBackward>
__global__ void __launch_bounds__(kMaxLeafThreads)
    leaf_kernel(Triangular<T> triangular, Stack<T> x, unsigned blocks_per_member) {
  const int n = x.rows;
  const auto leaf = SharedLayout::place<Leaf<T>>(n);
  const unsigned member = unsigned(simt::block()) / blocks_per_member;
  const unsigned j = unsigned(simt::block()) % blocks_per_member * simt::threads() + simt::thread();
  stage_triangle(leaf.tile, triangular, member, 0, n);
  await_tiles();
  invert_diagonal(leaf.tile, n, leaf.diagonal);
  simt::sync_block();
  if (j >= unsigned(x.columns)) return;
  const Column<T> column = {x.row(member, 0) + j, x.pitch, n};
  substitute_column<kBackward, T>({leaf.tile, leaf.diagonal, triangular.unit_diagonal}, n, column,
                                  column);
}

// In the chain, a block takes one band of rows, and each of its warps a column. It streams the
// band's tiles, and waits only where the band that it needs next is not finished yet.
template <typename T>
constexpr int kBandMessages = kBand<T> * sizeof(T) / kPayloadBytes;

template <typename T>
struct Link {
  Tile<T> tiles;  // two that take turns, if there are several bands
  Divisor<T>* diagonal;
  T* vectors;
  unsigned* ticket;

  constexpr Link(SharedLayout& layout, int n, int warps)
      : tiles(layout.take_tile<T>(n > kBand<T> ? 2 * kBand<T> : n, std::min(n, +kBand<T>))),
        diagonal(layout.take<Divisor<T>>(kBand<T>)),
        vectors(layout.take<T>(warps * kBand<T>)),
        ticket(layout.take<unsigned>(1)) {}

  JAXSOLVE_INLINE Tile<T> tile(int turn) const { return tiles.from(turn % 2 * kBand<T>, 0); }
};

// `boxes` starts as zeros, and is null for a single band. The first holds the next ticket, and the
// others get each column's finished bands.
template <typename T, bool kBackward>
__global__ void __launch_bounds__(kChainColumns* kWarpSize)
    chain_kernel(Triangular<T> triangular, Stack<T> x, unsigned groups, simt::Message* boxes,
                 const bool* only) {
  constexpr int kRows = kBand<T>, kSlots = kRows / kWarpSize, kMessages = kBandMessages<T>;
  const auto link = SharedLayout::place<Link<T>>(x.rows, simt::threads() / kWarpSize);
  unsigned ticket = simt::block();
  if (boxes != nullptr) {
    // Tickets go out in the order in which blocks start, so none waits for one that cannot.
    if (simt::thread() == 0) *link.ticket = simt::take_ticket(reinterpret_cast<unsigned*>(boxes));
    simt::sync_block();
    ticket = *link.ticket;
  }
  const unsigned chains = x.count * groups, member = ticket % chains / groups;
  if (only != nullptr && !only[member]) return;
  const unsigned j = ticket % groups * kChainColumns + warp_in_block();
  const Bands<T, kBackward> bands = {triangular, member};
  const int own_turn = ticket / chains, n = x.rows;
  const int top = bands.start(own_turn), height = bands.length(own_turn);
  const auto fetch = [&](int turn) { bands.fetch(link.tile(turn), own_turn, turn); };
  fetch(0);

  const bool has_column = j < unsigned(x.columns);
  const Column<T> column = {x.row(member, 0) + (has_column ? j : 0), x.pitch, has_column ? n : 0};
  const auto for_each_box = [&](int turn, auto visit) {
    simt::Message* first =
        boxes + 1 + ((int64_t{member} * x.columns + j) * bands.last_turn() + turn) * kMessages;
#pragma unroll
    for (int i = 0; i < kMessages; i += kWarpSize) visit(first + i + warp_lane(), i + warp_lane());
  };
  T* vector = link.vectors + warp_in_block() * kRows;
  T values[kSlots];
#pragma unroll
  for (int s = 0; s < kSlots; ++s)
    values[s] = bands.adapt(column.get(top + s * kWarpSize + warp_lane()));
#pragma unroll 1
  for (int turn = 0; turn < own_turn; ++turn) {
    await_tiles();
    fetch(turn + 1);
    if (!has_column) continue;
    for_each_box(turn, [&](simt::Message* box, int i) { await_stamped(box, 1, vector, i); });
    simt::sync_warp();
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      const int i = s * kWarpSize + warp_lane();
      if (i >= height) continue;
      values[s] = values[s] - row_times(link.tile(turn), i, vector, 0, padded(bands.length(turn)));
    }
  }
  await_tiles();
  invert_diagonal(link.tile(own_turn), height, link.diagonal);
  simt::sync_block();
  if (!has_column) return;
#pragma unroll
  for (int s = 0; s < kSlots; ++s) vector[s * kWarpSize + warp_lane()] = values[s];
  substitute_vector<kBackward, T>({link.tile(own_turn), link.diagonal, triangular.unit_diagonal},
                                  height, vector);
  if (own_turn < bands.last_turn()) {
    for_each_box(own_turn, [&](simt::Message* box, int i) { send_stamped(box, 1, vector, i); });
  }
  for (int i = warp_lane(); i < height; i += kWarpSize) column.set(top + i, bands.adapt(vector[i]));
}

template <typename T>
__global__ void identity_kernel(Stack<T> x, Stack<const Real<T>> signs) {
  const OwnRow own(x);
  if (!own.exists) return;
  const int i = own.index;
  const T diagonal = i < signs.columns ? signs.row(own.member, 0)[i] : 1;
  own.stream([&](int j) { return i == j ? diagonal : T(0); },
             [&](int j, T entry) { x.row(own.member, i)[j] = entry; });
}

}  // namespace

template <typename T>
void write_identity(simt::Stream stream, Stack<T> x, Stack<const Real<T>> signs) {
  launch_over_rows(identity_kernel<T>, stream, x, signs);
}

template <typename T>
void substitute_leaf(simt::Stream stream, Triangular<T> triangular, Stack<T> x) {
  const unsigned blocks = ceil_div(x.columns, kMaxLeafThreads);
  const int threads = round_up(ceil_div(x.columns, blocks), kWarpSize);
  simt::launch(triangular.runs_backward() ? leaf_kernel<T, true> : leaf_kernel<T, false>,
               {x.count * blocks, threads, SharedLayout::bytes<Leaf<T>>(x.rows)}, stream,
               triangular, x, blocks);
}

template <typename T>
void substitute_chain(simt::Stream stream, const Workspace& workspace, Triangular<T> triangular,
                      Stack<T> x, const bool* only) {
  const int64_t bands = ceil_div(x.rows, kBand<T>);
  simt::Message* boxes = nullptr;
  if (bands > 1) {
    const int64_t count = 1 + x.count * x.columns * (bands - 1) * kBandMessages<T>;
    boxes = workspace.take<simt::Message>(count);
    simt::fill_bytes(stream, boxes, 0, count * sizeof(simt::Message));
  }
  const unsigned groups = ceil_div(x.columns, kChainColumns);
  // Warps without a column help to fetch, which pays only where there is much of that.
  const int warps = bands > 1 ? kChainColumns : std::min(x.columns, kChainColumns);
  const simt::Shape shape = {x.count * groups * bands, warps * kWarpSize,
                             SharedLayout::bytes<Link<T>>(x.rows, warps)};
  simt::launch(triangular.runs_backward() ? chain_kernel<T, true> : chain_kernel<T, false>, shape,
               stream, triangular, x, groups, boxes, only);
}

#define INSTANTIATE(T)                                                                    \
  template void write_identity(simt::Stream, Stack<T>, Stack<const Real<T>>);             \
  template void substitute_leaf(simt::Stream, Triangular<T>, Stack<T>);                   \
  template void substitute_chain(simt::Stream, const Workspace&, Triangular<T>, Stack<T>, \
                                 const bool*);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
