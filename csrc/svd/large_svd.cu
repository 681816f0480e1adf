// Runs the stages on as much of the batch at a time as the workspace allows.
//
// Only V comes from the bidiagonal matrix. With the values descending, the QR factors of A V are U
// and, but for rounding errors, the values. That keeps U orthonormal at any rank.
#include "device/pieces.h"
#include "device/row_grid.h"
#include "qr/qr.h"
#include "svd/stages.h"
#include "vendor/blocked.h"

namespace jaxsolve {
namespace {

// The tridiagonal matrix of Golub and Kahan, whose eigenvalues are plus and minus B's values.
template <typename R>
__global__ void doubled_kernel(Bidiagonals<R> matrices, TridiagonalRow<R>* doubled) {
  const int64_t i = thread_in_grid();
  if (i >= matrices.batch * matrices.n) return;
  doubled[2 * i] = {0, matrices.rows[i].coupling};
  doubled[2 * i + 1] = {0, matrices.rows[i].diagonal};
}

// A block takes a member. It reverses the values and undoes their scaling, or makes them NaN.
template <typename R>
__global__ void finish_values_kernel(Bidiagonals<R> matrices, const R* ascending, R* values) {
  const int64_t member = simt::block();
  const int n = matrices.n;
  ascending += member * n;
  const PowerOfTwo<R> restore(-matrices.exponents[member]);
  Status status = matrices.status[member];
  if (status == kOk && !(restore.times(ascending[n - 1]) <= Limits<R>::max())) status = kNotFinite;
  for_each_in_block(n, [&](int i) {
    values[member * n + i] =
        status == kOk ? restore.times(std::fmax(ascending[n - 1 - i], R(0))) : not_a_number<R>();
  });
  simt::sync_block();
  if (simt::thread() == 0) matrices.status[member] = status;
}

// Reverses the rows, as J does, and the columns, for descending values.
template <typename R>
__global__ void reverse_kernel(Stack<R> reversed, Stack<const R> given) {
  const OwnRow own(reversed);
  if (!own.exists) return;
  const int last = given.rows - 1;
  own.stream([&](int j) { return given.row(own.member, last - own.index)[last - j]; },
             [&](int j, R x) { reversed.row(own.member, own.index)[j] = x; });
}

// A block takes a tile.
template <typename T>
__global__ void adjoint_kernel(Stack<const T> v, const Status* status, Stack<T> vh) {
  constexpr int kWarps = kFlatBlockThreads / kWarpSize;
  auto& tile = simt::shared<T[kWarpSize][kWarpSize + 1]>();
  const int n = v.rows, lane = warp_lane();
  const unsigned along = ceil_div(n, kWarpSize), block = simt::block(),
                 member = block / along / along;
  const int top = block / along % along * kWarpSize, left = block % along * kWarpSize;
#pragma unroll
  for (int r = warp_in_block(); r < kWarpSize; r += kWarps) {
    if (top + r < n && left + lane < n) tile[r][lane] = v.row(member, top + r)[left + lane];
  }
  simt::sync_block();
  const bool has_failed = status[member] != kOk;
#pragma unroll
  for (int r = warp_in_block(); r < kWarpSize; r += kWarps) {
    if (left + r >= n || top + lane >= n) continue;
    vh.row(member, left + r)[top + lane] = has_failed ? not_a_number<T>() : conj(tile[lane][r]);
  }
}

template <typename T>
__global__ void signs_kernel(Stack<const T> r, Real<T>* signs) {
  const int64_t item = thread_in_grid(), member = quotient(item, r.rows);
  if (member >= r.count) return;
  const int k = item - member * r.rows;
  signs[item] = real(r.row(member, k)[k]) < 0 ? -1 : 1;
}

template <typename T>
class Solver {
 public:
  Solver(simt::Stream stream, Arena arena, const SvdProblems<T>& problems, const SvdPlan& plan)
      : stream_(stream), arena_(arena), problems_(problems), plan_(plan) {}

  void find_values() {
    bidiagonalize<T>(stream_, arena_, problems_.a, plan_, reduced_, {});
    const Tridiagonals<R> doubled = {arena_.take<TridiagonalRow<R>>(2 * batch_ * n_), nullptr,
                                     nullptr, batch_, 2 * n_};
    if (arena_.only_measures()) return;
    launch_threads(doubled_kernel<R>, batch_ * n_, stream_, reduced_, doubled.rows);
    bisect(stream_, doubled, {n_, n_}, plan_.bisection_lanes, ascending_);
    finish_values();
  }

  // Until their own turn, the results hold the scaled A and the vectors of B.
  void find_vectors(ReusedWorkspace& scratch) {
    const Stack<T> v = take_stack(arena_, n_);
    Arena after_v = arena_;
    const ForVectors<T> kept = {Reflectors<T>::take(arena_, batch_, n_), problems_.u};
    const Stack<R> of_bidiagonal = {reinterpret_cast<R*>(problems_.vh.data), batch_, n_, n_};
    Stack<R> reversed = of_bidiagonal;
    reversed.data = kIsComplex<T> ? of_bidiagonal.row(batch_, 0) : reinterpret_cast<R*>(v.data);
    const bool works = !arena_.only_measures();
    if (works) {
      const int64_t rows = batch_ * kept.right.order;
      simt::fill_bytes(stream_, kept.right.vectors, 0, rows * kept.right.order * sizeof(R));
      simt::fill_bytes(stream_, kept.right.scales, 0, rows * sizeof(R));
    }
    bidiagonalize(stream_, arena_, problems_.a, plan_, reduced_, kept);
    bidiagonal_vectors(stream_, arena_, reduced_, ascending_, of_bidiagonal.data);
    if (works) launch_over_rows(reverse_kernel<R>, stream_, reversed, of_bidiagonal);
    transform_back<T>(stream_, arena_, kept.right, plan_.reflector_block, reversed, v);
    const QrFactors<T> factors = {take_stack(after_v, n_),
                                  take_stack(after_v, std::min(n_, kPanelWidth<T>))};
    if (!works) return;

    finish_values();
    const int64_t along = ceil_div(n_, kWarpSize);
    simt::launch(adjoint_kernel<T>, batch_ * along * along, kFlatBlockThreads, stream_, v,
                 problems_.status, problems_.vh);
    if (problems_.u.data != nullptr) find_u(scratch, v, factors);
  }

 private:
  using R = Real<T>;

  Stack<T> take_stack(Arena& arena, int columns) const {
    return {arena.take<T>(batch_ * n_ * columns), batch_, n_, columns};
  }

  void finish_values() const {
    simt::launch(finish_values_kernel<R>, batch_, kFlatBlockThreads, stream_, reduced_, ascending_,
                 problems_.values);
  }

  void find_u(ReusedWorkspace& scratch, Stack<const T> v, QrFactors<T> factors) const {
    const Stack<T> u = problems_.u;
    R* const signs = ascending_;
    multiply<T>(stream_, {u}, {v}, factors.packed, false);
    // A column so small that QR takes it for zero is far below the rounding errors of A.
    factor_qr(stream_, scratch.loan(), factors);
    launch_threads(signs_kernel<T>, batch_ * n_, stream_, factors.packed, signs);
    write_identity(stream_, u, {signs, batch_, 1, n_});
    apply_q(stream_, scratch.loan(), factors, false, u, /*is_upper=*/true);
    spoil_members(stream_, u, problems_.status);
  }

  const simt::Stream stream_;
  Arena arena_;
  const SvdProblems<T> problems_;
  const SvdPlan& plan_;
  const int64_t batch_ = problems_.a.count;
  const int n_ = problems_.a.rows;
  const Bidiagonals<R> reduced_ = {arena_.take<TridiagonalRow<R>>(batch_ * n_),
                                   arena_.take<int>(batch_), problems_.status, batch_, n_};
  R* const ascending_ = arena_.take<R>(batch_ * n_);
};

}  // namespace

template <typename T>
void large_svd(simt::Stream stream, const Workspace& workspace, const SvdProblems<T>& problems,
               const SvdPlan& plan) {
  ReusedWorkspace scratch(workspace);
  in_pieces(workspace, problems.a.count, plan.workspace_bytes,
            [&](Arena arena, int64_t first, int64_t count) {
              Solver<T> solver(stream, arena, problems.members(first, count), plan);
              problems.vh.data == nullptr ? solver.find_values() : solver.find_vectors(scratch);
            });
}

#define INSTANTIATE(T) \
  template void large_svd(simt::Stream, const Workspace&, const SvdProblems<T>&, const SvdPlan&);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
