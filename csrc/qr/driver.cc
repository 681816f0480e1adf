#include "device/halves.h"
#include "qr/qr.h"
#include "vendor/blocked.h"

namespace jaxsolve {
namespace {

template <typename T>
QrFactors<T> panel_at(QrFactors<T> factors, int first) {
  const int width = std::min(kPanelWidth<T>, factors.packed.columns - first);
  return {factors.packed.part(first, first, factors.packed.rows - first, width),
          factors.overlaps.part(first, 0, width, width)};
}

// Applies panels of up to `width` reflectors, each to some part of x.
template <typename T>
class PanelProducts {
 public:
  PanelProducts(const Workspace& workspace, int width, Stack<T> x) {
    const int64_t room = int64_t{simt::current_device().multiprocessors} * kColumnsToFill;
    const bool is_idle = x.count > 1 && x.count * x.columns < room;  // cuBLAS splits one itself
    splits_ =
        std::is_same_v<T, float> && is_idle && x.columns >= kLeastColumns && x.rows <= kMostRows;
    scratch_ = workspace.take<T>(x.count * pieces_for(x.rows) * width * x.columns);
  }

  void apply(simt::Stream stream, QrFactors<T> panel, bool adjoint, Stack<T> x) const {
    const int width = panel.packed.columns;
    const Stack<T> reflectors = panel.packed.from(width, 0), below = x.from(width, 0);
    const int pieces = width == kPanelWidth<T> ? pieces_for(below.rows) : 1;
    const Stack<T> weights = {scratch_, x.count, pieces * width, x.columns};
    if (pieces > 1) {
      if constexpr (std::is_same_v<T, float>) sum_by_pieces(stream, reflectors, below, weights);
    } else if (below.rows > 0) {
      multiply<T>(stream, {reflectors, Reading::kAdjoint}, {below}, weights, false);
    }
    reflect_top(stream, panel, adjoint, weights, x);
    if (below.rows == 0) return;
    multiply<T>(stream, {reflectors}, {weights.part(0, 0, width, x.columns)}, below,
                /*subtract=*/true);
  }

 private:
  static constexpr int kColumnsToFill = 176, kLeastColumns = 256, kMostRows = 4096;

  // Of 128 to 256 rows. Adding the pieces up takes time too.
  int pieces_for(int rows) const {
    return splits_ && rows > 384 ? std::max(std::min(rows / 128, 8), (rows + 255) / 256) : 1;
  }

  bool splits_;
  T* scratch_;
};

template <typename T>
void reduce_panels(simt::Stream stream, const Workspace& workspace, QrFactors<T> factors) {
  constexpr int kWidth = kPanelWidth<T>;
  const Stack<T> a = factors.packed;
  const PanelProducts<T> products(workspace, kWidth, a.from(0, std::min(kWidth, a.columns)));
  if (a.columns > kWidth && a.columns % kWidth != 0) {
    simt::fill_bytes(stream, factors.overlaps.data, 0,
                     a.count * factors.overlaps.stride * sizeof(T));
  }
  PostOffice post(workspace);
  for (int first = 0; first < a.columns; first += kWidth) {
    reduce_panel(stream, post, panel_at(factors, first));
    if (first + kWidth >= a.columns) break;
    products.apply(stream, panel_at(factors, first), true, a.from(first, first + kWidth));
  }
}

template <typename T>
void apply_panels(simt::Stream stream, const Workspace& workspace, QrFactors<T> factors,
                  bool adjoint, Stack<T> x, bool is_upper) {
  constexpr int kWidth = kPanelWidth<T>;
  const int n = factors.packed.columns;
  const PanelProducts<T> products(workspace, factors.overlaps.columns, x);
  for (int done = 0; done < n; done += kWidth) {
    const int first = adjoint ? done : (n - 1) / kWidth * kWidth - done;
    products.apply(stream, panel_at(factors, first), adjoint, x.from(first, is_upper ? first : 0));
  }
}

}  // namespace

template <typename T>
void factor_qr(simt::Stream stream, const Workspace& workspace, QrFactors<T> factors) {
  if (factors.packed.columns <= kPanelWidth<T>) return reduce_panels(stream, workspace, factors);
  in_halves(stream, workspace, factors.packed,
            [&](BatchPart part) { reduce_panels(part.stream, part.workspace, part.of(factors)); });
}

template <typename T>
void apply_q(simt::Stream stream, const Workspace& workspace, QrFactors<T> factors, bool adjoint,
             Stack<T> x, bool is_upper) {
  const int width = factors.overlaps.columns;
  // Times for one panel, in microseconds.
  const double panel_size = double(x.rows) * width, members = x.count;
  const double by_columns = std::max(panel_size / 8e3, members * x.columns * panel_size / 3e5);
  const double by_products = 25 + members * (panel_size * (1 + x.columns / 32.0) / 3e5 + 0.01);
  if (by_columns < by_products) return reflect_columns(stream, factors, adjoint, x);

  in_halves(stream, workspace, x, [&](BatchPart part) {
    apply_panels(part.stream, part.workspace, part.of(factors), adjoint, part.of(x), is_upper);
  });
}

#define INSTANTIATE(T)                                                   \
  template void factor_qr(simt::Stream, const Workspace&, QrFactors<T>); \
  template void apply_q(simt::Stream, const Workspace&, QrFactors<T>, bool, Stack<T>, bool);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
