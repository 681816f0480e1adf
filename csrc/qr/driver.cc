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

// `scratch` has room for a panel's width of rows of x.
template <typename T>
void apply_panel(simt::Stream stream, QrFactors<T> panel, bool adjoint, Stack<T> x, T* scratch) {
  const int width = panel.packed.columns;
  const Stack<T> weights = {scratch, x.count, width, x.columns};
  const Stack<T> reflectors = panel.packed.from(width, 0), below = x.from(width, 0);
  if (below.rows > 0) multiply<T>(stream, {reflectors, Reading::kAdjoint}, {below}, weights, false);
  reflect_top(stream, panel, adjoint, weights, x);
  if (below.rows > 0) multiply<T>(stream, {reflectors}, {weights}, below, /*subtract=*/true);
}

template <typename T>
void reduce_panels(simt::Stream stream, const Workspace& workspace, QrFactors<T> factors) {
  constexpr int kWidth = kPanelWidth<T>;
  const Stack<T> a = factors.packed;
  T* scratch = workspace.take<T>(a.count * kWidth * std::max(a.columns - kWidth, 0));
  if (a.columns > kWidth && a.columns % kWidth != 0) {
    simt::fill_bytes(stream, factors.overlaps.data, 0,
                     a.count * factors.overlaps.stride * sizeof(T));
  }
  PostOffice post(workspace);
  for (int first = 0; first < a.columns; first += kWidth) {
    reduce_panel(stream, post, panel_at(factors, first));
    if (first + kWidth >= a.columns) break;
    apply_panel(stream, panel_at(factors, first), true, a.from(first, first + kWidth), scratch);
  }
}

template <typename T>
void apply_panels(simt::Stream stream, const Workspace& workspace, QrFactors<T> factors,
                  bool adjoint, Stack<T> x, bool is_upper) {
  constexpr int kWidth = kPanelWidth<T>;
  const int n = factors.packed.columns, width = factors.overlaps.columns;
  T* scratch = workspace.take<T>(x.count * width * x.columns);
  for (int done = 0; done < n; done += kWidth) {
    const int first = adjoint ? done : (n - 1) / kWidth * kWidth - done;
    apply_panel(stream, panel_at(factors, first), adjoint, x.from(first, is_upper ? first : 0),
                scratch);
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
