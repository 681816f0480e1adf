#include "common/updates.h"
#include "device/halves.h"
#include "qr/qr.h"

namespace jaxsolve {
namespace {

// Up to `width` reflectors, from a multiple of the panels' width on.
template <typename T>
QrFactors<T> reflectors_at(QrFactors<T> factors, int first, int width = kPanelWidth<T>) {
  width = std::min(width, factors.packed.columns - first);
  return {factors.packed.part(first, first, factors.packed.rows - first, width),
          factors.overlaps.part(first, 0, width, std::min(width, kPanelWidth<T>))};
}

// Tells whether a block for each column of x is faster than products.
template <typename T>
bool suits_columns(QrFactors<T> factors, Stack<T> x) {
  // Times for one panel, in microseconds.
  const double panel_size = double(x.rows) * factors.overlaps.columns, members = x.count;
  const double by_columns = std::max(panel_size / 8e3, members * x.columns * panel_size / 3e5);
  const double by_products = 25 + members * (panel_size * (1 + x.columns / 32.0) / 3e5 + 0.01);
  return by_columns < by_products;
}

// Applies panels of up to `width` reflectors, each to some part of x.
template <typename T>
class PanelProducts {
 public:
  PanelProducts(const Workspace& workspace, int width, Stack<T> x)
      : weights_(workspace.take<T>(x.count * width * x.columns)),
        pieces_(workspace.take<T>(scratch_for_pieces<T>(x.count, width, x.columns, x.rows))) {}

  void apply(simt::Stream stream, QrFactors<T> panel, bool adjoint, Stack<T> x) const {
    if (x.columns == 0) return;
    if (suits_columns(panel, x)) return reflect_columns(stream, panel, adjoint, x);
    const int width = panel.packed.columns;
    const Stack<T> reflectors = panel.packed.from(width, 0), below = x.from(width, 0);
    const Stack<T> weights = {weights_, x.count, width, x.columns};
    if (below.rows > 0) adjoint_product<T>(stream, reflectors, below, weights, pieces_);
    reflect_top(stream, panel, adjoint, weights, x);
    if (below.rows > 0) subtract_product<T>(stream, reflectors, weights, below);
  }

 private:
  T *weights_, *pieces_;
};

constexpr int kBlockWidth = 128;

// A block of reflectors takes fewer passes over x than its panels, but more launches.
template <typename T>
bool suits_blocks(QrFactors<T> factors, Stack<T> x) {
  const int64_t bytes = x.count * x.rows * x.columns * sizeof(T);
  return factors.packed.columns >= 2 * kBlockWidth && x.columns >= 4 * kBlockWidth &&
         4 * bytes >= simt::current_device().cache_bytes;
}

// Likewise for blocks.
template <typename T>
class BlockProducts {
 public:
  BlockProducts(const Workspace& workspace, Stack<T> x)
      : v_{workspace.take<T>(x.count * x.rows * kBlockWidth)},
        triangle_{workspace.take<T>(x.count * kBlockWidth * kBlockWidth)},
        weights_(workspace.take<T>(x.count * kBlockWidth * x.columns)),
        pieces_(workspace.take<T>(
            scratch_for_pieces<T>(x.count, kBlockWidth, x.columns + kBlockWidth, x.rows))) {}

  void take(simt::Stream stream, QrFactors<T> block) {
    const Stack<T> packed = block.packed;
    v_ = {v_.data, packed.count, packed.rows, packed.columns};
    triangle_ = {triangle_.data, packed.count, packed.columns, packed.columns};
    unpack_reflectors(stream, block, v_);
    adjoint_product<T>(stream, v_, v_, triangle_, pieces_);
    write_inverse_taus(stream, block, triangle_);
  }

  void apply(simt::Stream stream, bool adjoint, Stack<T> x) const {
    if (x.columns == 0) return;
    const Stack<T> weights = {weights_, x.count, v_.columns, x.columns};
    adjoint_product<T>(stream, v_, x, weights, pieces_);
    substitute_by_halves<T>(
        stream, {triangle_, /*upper=*/true, adjoint ? Reading::kAdjoint : Reading::kPlain, false},
        weights);
    subtract_product<T>(stream, v_, weights, x);
  }

 private:
  Stack<T> v_, triangle_;
  T *weights_, *pieces_;
};

template <typename T>
void reduce_panels(simt::Stream stream, PostOffice& post, const PanelProducts<T>& products,
                   QrFactors<T> factors) {
  const Stack<T> a = factors.packed;
  for (int first = 0; first < a.columns; first += kPanelWidth<T>) {
    const QrFactors<T> panel = reflectors_at(factors, first);
    reduce_panel(stream, post, panel);
    products.apply(stream, panel, true, a.from(first, first + panel.packed.columns));
  }
}

// On a stream `ahead`, a block is factored while the products of the block before it go on.
template <typename T>
void reduce_blocks(simt::Stream stream, const Workspace& workspace, QrFactors<T> factors) {
  const Stack<T> a = factors.packed;
  const PanelProducts<T> within(workspace, kPanelWidth<T>, a.part(0, 0, a.rows, kBlockWidth));
  BlockProducts<T> beyond(workspace, a);
  PostOffice post(workspace);
  post.boxes(stream);
  const auto run = [&](simt::Stream ahead, int first_columns) {
    for (int first = 0;; first += kBlockWidth) {
      const QrFactors<T> block = reflectors_at(factors, first, kBlockWidth);
      reduce_panels(ahead, post, within, block);
      const Stack<T> rest = a.from(first, first + block.packed.columns);
      if (rest.columns == 0) break;
      const int next = std::min(first_columns, rest.columns);
      simt::wait_for(stream, ahead);
      beyond.take(stream, block);
      beyond.apply(stream, true, rest.part(0, 0, rest.rows, next));
      simt::wait_for(ahead, stream);
      beyond.apply(stream, true, rest.from(0, next));
    }
  };
  if (!looks_ahead(a.count)) return run(stream, a.columns);
  with_stream_beside(stream, simt::Urgency::kUrgent,
                     [&](simt::Stream ahead) { run(ahead, kBlockWidth); });
}

template <typename T>
void reduce(simt::Stream stream, const Workspace& workspace, QrFactors<T> factors) {
  constexpr int kWidth = kPanelWidth<T>;
  const Stack<T> a = factors.packed;
  if (a.columns > kWidth && a.columns % kWidth != 0) {
    simt::fill_bytes(stream, factors.overlaps.data, 0,
                     a.count * factors.overlaps.stride * sizeof(T));
  }
  if (suits_blocks(factors, a)) return reduce_blocks(stream, workspace, factors);
  PostOffice post(workspace);
  reduce_panels(stream, post, {workspace, kWidth, a.from(0, std::min(kWidth, a.columns))}, factors);
}

template <typename T>
void apply_reflectors(simt::Stream stream, const Workspace& workspace, QrFactors<T> factors,
                      bool adjoint, Stack<T> x, bool is_upper) {
  const auto in_turn = [&](int width, auto apply) {
    const int n = factors.packed.columns;
    for (int done = 0; done < n; done += width) {
      const int first = adjoint ? done : (n - 1) / width * width - done;
      apply(reflectors_at(factors, first, width), x.from(first, is_upper ? first : 0));
    }
  };
  if (suits_blocks(factors, x)) {
    BlockProducts<T> products(workspace, x);
    return in_turn(kBlockWidth, [&](QrFactors<T> block, Stack<T> part) {
      products.take(stream, block);
      products.apply(stream, adjoint, part);
    });
  }
  const PanelProducts<T> products(workspace, factors.overlaps.columns, x);
  in_turn(kPanelWidth<T>,
          [&](QrFactors<T> panel, Stack<T> part) { products.apply(stream, panel, adjoint, part); });
}

}  // namespace

template <typename T>
void factor_qr(simt::Stream stream, const Workspace& workspace, QrFactors<T> factors) {
  if (factors.packed.columns <= kPanelWidth<T>) return reduce(stream, workspace, factors);
  in_halves(stream, workspace, factors.packed,
            [&](BatchPart part) { reduce(part.stream, part.workspace, part.of(factors)); });
}

template <typename T>
void apply_q(simt::Stream stream, const Workspace& workspace, QrFactors<T> factors, bool adjoint,
             Stack<T> x, bool is_upper) {
  if (suits_columns(factors, x)) return reflect_columns(stream, factors, adjoint, x);
  in_halves(stream, workspace, x, [&](BatchPart part) {
    apply_reflectors(part.stream, part.workspace, part.of(factors), adjoint, part.of(x), is_upper);
  });
}

#define INSTANTIATE(T)                                                   \
  template void factor_qr(simt::Stream, const Workspace&, QrFactors<T>); \
  template void apply_q(simt::Stream, const Workspace&, QrFactors<T>, bool, Stack<T>, bool);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
