#include "cholesky/cholesky.h"
#include "cholesky/masks.h"
#include "cholesky/squares.h"
#include "common/tiled_symmetry.h"

namespace jaxsolve {
namespace {

constexpr int kSide = FoldedSquare::kSide, kWarps = FoldedSquare::kWarps;

template <typename T>
struct Square {
  T entries[kSide][kSide + 1];
  Real<T> weights[2][kSide];  // of its rows, and of its columns
  Asymmetry<Real<T>> found[kWarps];
};

template <typename T>
__global__ void __launch_bounds__(FoldedSquare::kThreads)
    hermitian_part_kernel(Stack<const T> a, CholeskyForm form, SquareFactors<T> factors, int band,
                          TileAsymmetry<Real<T>>* asymmetries) {
  constexpr int kSlots = FoldedSquare::kSlots;
  const int lane = warp_lane(), n = a.rows;
  const Triangle triangle = form.triangle;
  const auto [member, top, left] = FoldedSquare::of_block(n);

  const Column<const T> above = {a.row(member, 0) + left + lane, a.pitch,
                                 left + lane < n && triangle != Triangle::kLower ? n : 0};
  const Column<const T> below = {a.row(member, 0) + top + lane, a.pitch,
                                 top + lane < n && triangle != Triangle::kUpper ? n : 0};
  T values[kSlots], mirrored[kSlots];
  const int first = warp_in_block() * kSlots;
  load_step(values, above, top + first);
  load_step(mirrored, below, left + first);
  auto& square = simt::shared<Square<T>>();
  if (triangle == Triangle::kBoth && warp_in_block() < 2) {
    const int i = std::min((warp_in_block() == 0 ? top : left) + lane, n - 1);
    square.weights[warp_in_block()][lane] = diagonal_weight(a.row(member, i)[i]);
  }
#pragma unroll
  for (int r = 0; r < kSlots; ++r) square.entries[first + r][lane] = conj(mirrored[r]);
  simt::sync_block();

  FinitenessProbe<T> probe;
  Asymmetry<Real<T>> found;
#pragma unroll
  for (int r = 0; r < kSlots; ++r) {
    const T image = square.entries[lane][first + r];
    const int i = top + first + r, j = left + lane;
    if (triangle == Triangle::kBoth) {
      if (i <= j) {
        found.see(values[r], image, i == j, square.weights[0][first + r], square.weights[1][lane]);
      }
      values[r] = mean(values[r], image);
    }
    if (triangle == Triangle::kLower) values[r] = image;
    if (i > j) values[r] = 0;
    if (i == j && form.masks) make_finite(values[r]);
    probe.see(values[r]);
    mirrored[r] = 0;
  }
  if (probe.tripped()) factors.status[member] = kNotFinite;
  T* target = factors.triangles.row(member, 0);
  store_step(values, Column<T>{target + left + lane, n, left + lane < n ? n : 0}, top + first);
  if (top != left && (form.upper || top / band == left / band))
    store_step(mirrored, Column<T>{target + top + lane, n, n}, left + first);
  if (triangle != Triangle::kBoth) return;
  found = over_block(found, square.found);
  if (simt::thread() == 0) asymmetries[simt::block()] = {found, 1};
}

}  // namespace

template <typename T>
void prepare(simt::Stream stream, const Workspace& workspace, Stack<const T> a, CholeskyForm form,
             SquareFactors<T> factors, int band) {
  simt::fill_bytes(stream, factors.status, 0, a.count * sizeof(Status));
  const unsigned per_member = FoldedSquare::count(a.rows);
  auto* asymmetries = workspace.take<TileAsymmetry<Real<T>>>(a.count * per_member);
  simt::launch(hermitian_part_kernel<T>, a.count * per_member, FoldedSquare::kThreads, stream, a,
               form, factors, band, asymmetries);
  if (form.triangle == Triangle::kBoth) {
    judge_tiles<Real<T>>(stream, asymmetries, a.count, per_member, factors.status);
  }
}

#define INSTANTIATE(T)                                                                \
  template void prepare(simt::Stream, const Workspace&, Stack<const T>, CholeskyForm, \
                        SquareFactors<T>, int);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
