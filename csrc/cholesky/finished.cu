// The factor as the caller gets it.
#include "cholesky/masks.h"
#include "cholesky/small.h"
#include "cholesky/squares.h"
#include "device/flat_grid.h"
#include "systems/small_factor.h"

namespace jaxsolve {
namespace {

using Sizes = CoarseCholeskySizes<SizeClass<32, 16, 16, 0>, SizeClass<64, 32, 0, 0>>;

template <typename T>
struct SmallResults {
  SquareFactors<T> factors;
  CholeskyForm form;

  template <typename Layout>
  JAXSOLVE_INLINE void prepare(typename Layout::Matrix& matrix, int n) const {
    if (!form.masks) return;
    Layout::lines(n).own([&](int, int i) { make_finite(matrix.at(i, i)); });
    Layout::Lanes::sync();
  }

  template <typename Method, typename Tile>
  JAXSOLVE_INLINE void write(Method& method, Tile& tile, SmallMember<T> member,
                             int64_t first) const {
    using Lanes = typename Method::Layout::Lanes;
    method.take_roots(form.upper);
    Method::Layout::lines(form.masks ? member.n : 0).own([&](int, int i) {
      if (is_mask(member.a[i * (member.n + 1)]))
        tile.matrices[Lanes::index()].at(i, i) = Limits<T>::infinity();
    });
    spoil_tile(tile.matrices[Lanes::index()], member.exists && method.status != kOk);
    store_matrices(tile.matrices, factors.triangles, first);
    if (member.exists && Lanes::lane() == 0) factors.status[first + Lanes::index()] = method.status;
  }
};

template <typename T>
__global__ void roots_of_diagonal_kernel(Stack<const T> a, Real<T>* roots) {
  const int64_t item = thread_in_grid(), member = quotient(item, a.rows);
  const int i = item - member * a.rows;
  if (member < a.count) roots[item] = std::sqrt(std::fabs(real(a.row(member, i)[i])));
}

template <typename T>
__global__ void restore_masks_kernel(Stack<const T> a, Stack<T> factor) {
  const int64_t item = thread_in_grid(), member = quotient(item, a.rows);
  const int i = item - member * a.rows;
  if (member < a.count && is_mask(a.row(member, i)[i]))
    factor.row(member, i)[i] = Limits<T>::infinity();
}

// Moves U below the diagonal.
template <typename T>
__global__ void __launch_bounds__(FoldedSquare::kThreads) mirror_kernel(Stack<T> u) {
  constexpr int kSide = FoldedSquare::kSide, kSlots = FoldedSquare::kSlots;
  const int lane = warp_lane(), n = u.rows;
  const auto [member, top, left] = FoldedSquare::of_block(n);
  const int first = warp_in_block() * kSlots;
  const Column<T> above = {u.row(member, 0) + left + lane, n, left + lane < n ? n : 0};
  const Column<T> below = {u.row(member, 0) + top + lane, n, top + lane < n ? n : 0};
  auto& square = simt::shared<Pack<T, kSide*(kSide + 1)>>();
  T values[kSlots];
  load_step(values, above, top + first);
#pragma unroll
  for (int r = 0; r < kSlots; ++r) {
    square[(first + r) * (kSide + 1) + lane] = conj(values[r]);
    if (top != left) above.set(top + first + r, T(0));
  }
  simt::sync_block();
#pragma unroll
  for (int r = 0; r < kSlots; ++r) {
    const bool is_below = left + first + r >= top + lane;
    below.set(left + first + r, is_below ? square[lane * (kSide + 1) + first + r] : T(0));
  }
}

template <typename T>
void factor_and_mirror(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                       CholeskyForm form, Checks checks, SquareFactors<T> factors) {
  const int n = a.rows;
  factor_by_tiles(stream, workspace, a, form, factors);
  if (checks != Checks::kNone) {
    Real<T>* roots = workspace.take<Real<T>>(a.count * n);
    launch_threads(roots_of_diagonal_kernel<T>, a.count * n, stream, a, roots);
    check_and_solve<T>(stream, workspace, factors, roots, checks, factors.status);
  }
  if (form.upper) return;
  simt::launch(mirror_kernel<T>, a.count * FoldedSquare::count(n), FoldedSquare::kThreads, stream,
               factors.triangles);
}

}  // namespace

template <typename T>
void finished_cholesky(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                       CholeskyForm form, Checks checks, SquareFactors<T> factors) {
  const int n = a.rows;
  if (n <= Sizes::kLargest<T>) {
    return Sizes::choose<RowLayout, T>(n, [&](auto* layout) {
      launch_small_factor<SmallCholesky<std::remove_pointer_t<decltype(layout)>>>(
          stream, a, SmallResults<T>{factors, form}, form.triangle, checks);
    });
  }
  if (factors_in_registers<T>(n, a.count)) {
    factor_in_registers(stream, a, form, factors, checks);
  } else {
    factor_and_mirror(stream, workspace, a, form, checks, factors);
  }
  if (form.masks)
    launch_threads(restore_masks_kernel<T>, a.count * n, stream, a, factors.triangles);
  spoil_members(stream, factors.triangles, factors.status);
}

#define INSTANTIATE(T)                                                                          \
  template void finished_cholesky(simt::Stream, const Workspace&, Stack<const T>, CholeskyForm, \
                                  Checks, SquareFactors<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
