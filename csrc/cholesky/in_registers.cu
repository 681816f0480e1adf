// The kernel in which a grid of threads reads a matrix, factors and tests it, and solves.
#include "cholesky/cholesky.h"
#include "cholesky/grid.h"
#include "cholesky/masks.h"
#include "common/symmetry.h"
#include "device/size_classes.h"
#include "systems/checks.h"

namespace jaxsolve {
namespace {

// In place of lanes, these have the side of the grid.
// clang-format off
using Sizes = SizeClasses<
    SizeClass< 32,  0,  0,  4>,
    SizeClass< 40,  0,  4,  8>,
    SizeClass< 48,  0,  4,  8>,
    SizeClass< 64,  0,  8,  8>,
    SizeClass< 80,  8,  8, 16>,
    SizeClass< 96,  8,  8,  0>,
    SizeClass<128,  8, 16, 16>,
    SizeClass<176, 16,  0,  0>,
    SizeClass<192,  0, 16,  0>,
    SizeClass<256, 16,  0,  0>>;
// clang-format on

template <typename T>
struct Job {
  Stack<const T> a;
  CholeskyForm form;
  Criteria<Real<T>> criteria;
  Stack<const T> b;
  Stack<T> x, factor;  // any of these three may be empty
  Status* status;      // or null
};

template <typename T, int N, int kSide>
class GridSolver {
  using Grid = CholeskyGrid<T, N, kSide, /*kHasSides=*/true>;
  using R = Real<T>;
  static constexpr int kSlots = Grid::kSlots;
  // A member's first lanes do what little is left after the substitution.
  static constexpr int kLanes = std::min(Grid::kThreads, kWarpSize);
  using Lanes = Team<kLanes>;

 public:
  static constexpr int kThreads = std::max(Grid::kThreads, kWarpSize);
  static constexpr int kMembers = kThreads / Grid::kThreads;

  // Left to itself, the compiler would spend a warp's worth of registers on early loads.
  static constexpr int kWords = (kSlots * (kSlots + 5) / 2 + 1) * sizeof(T) / 4 + 16;
  static constexpr int kBlocks = 4 * std::max(512 / kWords, 2) * kWarpSize / kThreads;

  // The first vector is the probe.
  struct Storage {
    typename Grid::Storage grid;
    T vectors[kChainColumns][N];
    R roots[N];
    int levels[kChainColumns];
  };

  JAXSOLVE_INLINE GridSolver(const Job<T>& job)
      : job_(job),
        storage_(simt::dynamic_shared<Storage>()[member_in_block()]),
        grid_(storage_.grid, job.a.rows) {}

  JAXSOLVE_INLINE void run() {
    prefetch();
    stage_vectors();
    const R differences = load();
    Grid::sync();
#pragma unroll
    for (int p = 0; p < kSlots; ++p) {
      const bool has_side = Grid::column() <= job_.b.columns;
      grid_.entries[p][kSlots] = has_side ? storage_.vectors[Grid::column()][Grid::row(p)] : T(0);
    }
    const bool is_plain = is_plain_input(differences);
    grid_.factor(corner_of(job_.factor, member()), job_.form.upper);
    const bool is_checked = job_.criteria.checks != Checks::kNone;
#pragma unroll 1
    for (int side = 0; side <= job_.b.columns && (is_checked || job_.b.columns > 0); side += 2)
      grid_.substitute(side, storage_.vectors + side);
    if (warp_in_block() > 0) return;

    Status status = is_checked ? judge_probe() : kOk;
    if (const int pivot = grid_.template failed_pivot<Lanes>())
      status = at_pivot(kNotPositiveDefinite, pivot);
    if (simt::ballot(!is_plain) != 0) {
      const Status of_input = job_.form.triangle == Triangle::kBoth
                                  ? judge_input<kLanes, ceil_div(N, kLanes)>(matrix(), n())
                                  : kNotFinite;
      if (!is_plain && of_input != kOk) status = of_input;
    }
    conclude(status);
  }

 private:
  static JAXSOLVE_INLINE int member_in_block() { return kMembers > 1 ? Lanes::index() : 0; }
  JAXSOLVE_INLINE int64_t item() const { return simt::block() * kMembers + member_in_block(); }

  // A grid past the end of the batch repeats the last member, and writes only the same factor.
  JAXSOLVE_INLINE bool exists() const { return kMembers == 1 || item() < job_.a.count; }
  JAXSOLVE_INLINE int64_t member() const { return exists() ? item() : item() - 1; }
  JAXSOLVE_INLINE const T* matrix() const { return job_.a.row(member(), 0); }
  JAXSOLVE_INLINE int n() const { return job_.a.rows; }
  JAXSOLVE_INLINE int first() const { return N - n(); }

  // The registers leave room for few loads at a time, so those should find the matrix in the cache.
  JAXSOLVE_INLINE void prefetch() const {
    constexpr int kLine = 128 / sizeof(T);
    if (job_.form.triangle != Triangle::kBoth) return;
#pragma unroll 1
    for (int i = unsigned(simt::thread()) % Grid::kThreads * kLine; i < n() * n();
         i += Grid::kThreads * kLine)
      simt::prefetch_far(matrix() + i);
  }

  // Each of the grid's first rows takes one.
  JAXSOLVE_INLINE void stage_vectors() const {
    const int side = Grid::row();
    const bool has_side = side <= job_.b.columns;
    const T* source = side == 0 ? matrix() : job_.b.row(member(), 0) + (has_side ? side - 1 : 0);
    const int pitch = side == 0 ? n() + 1 : job_.b.pitch;
    T values[kSlots];
    Bits<T> size = 0;
#pragma unroll
    for (int q = 0; q < kSlots; ++q) {
      const int i = Grid::column(q) - first();
      values[q] = has_side && i >= 0 ? source[i * pitch] : T(0);
    }
#pragma unroll
    for (int q = 0; q < kSlots; ++q) {
      if (has_side) storage_.vectors[side][Grid::column(q)] = values[q];
      size = std::max(size, size_bits(values[q]));
    }
    const int level = Grid::Row::max(SideScale<T>::level(T(from_bits(size))));
    if (has_side && Grid::column() == 0) storage_.levels[side] = level;
    Grid::sync();
#pragma unroll 1
    for (int i = first() + unsigned(simt::thread()) % Grid::kThreads; i < N; i += Grid::kThreads) {
      T variance = storage_.vectors[0][i];
      if (job_.form.masks) make_finite(variance);
      storage_.roots[i] = std::sqrt(std::fmax(real(variance), R(0)));
      storage_.vectors[0][i] = probe_at(i);
#pragma unroll 1
      for (int s = 1; s <= job_.b.columns; ++s)
        storage_.vectors[s][i] = scale_of(s).in(storage_.vectors[s][i]);
    }
  }

  JAXSOLVE_INLINE R probe_at(int i) const {
    return scattered_value<R>(i - first()) * storage_.roots[i];
  }
  JAXSOLVE_INLINE SideScale<T> scale_of(int side) const {
    return SideScale<T>(storage_.levels[side]);
  }

  // Returns the thread's sum of |a_ij - conj(a_ji)|^2. For one triangle that is zero, or NaN if an
  // entry is not finite.
  JAXSOLVE_INLINE R load() {
    const Triangle triangle = job_.form.triangle;
    const int i = Grid::row() - first(), j = Grid::column() - first();
    const bool is_upper = i <= j;
    // Whatever is not read counts as zero.
    const int top = triangle == Triangle::kLower ? -N : i;
    const int left = triangle == Triangle::kUpper ? -N : i;
    const R share = triangle == Triangle::kBoth ? 0.5 : triangle == Triangle::kLower;
    const R weight = triangle == Triangle::kBoth;
    const T* a = matrix();
#pragma unroll
    for (int p = 0; p < kSlots; ++p) {
      const T* of_row = a + ((i + p * kSide) * n() + j);
#pragma unroll
      for (int q = p; q < kSlots; ++q) {
        const bool is_read = top + p * kSide >= 0 && (q > p || is_upper);
        grid_.entries[p][q] = is_read ? of_row[q * kSide] : T(0);
      }
    }
    R differences = 0;
#pragma unroll
    for (int q = 0; q < kSlots; ++q) {
      const T* of_column = a + ((j + q * kSide) * n() + i);
#pragma unroll
      for (int p = 0; p <= q; ++p) {
        T& entry = grid_.entries[p][q];
        const bool is_read = left + p * kSide >= 0 && (q > p || is_upper);
        T image = is_read ? conj(of_column[p * kSide]) : T(0);
        if (p == q && i == j && job_.form.masks) make_finite(entry), make_finite(image);
        const T difference = entry - image;
        differences += norm_squared(difference * weight);
        entry = entry - difference * share;
      }
    }
    return differences;
  }

  // Whether the input is plainly finite, and plainly Hermitian if both triangles count.
  JAXSOLVE_INLINE bool is_plain_input(R differences) const {
    R least = Limits<R>::infinity();
#pragma unroll 1
    for (int i = first() + Lanes::lane(); i < N; i += kLanes)
      least = std::fmin(least, storage_.roots[i]);
    least = -Lanes::max(-least);
    const R crowding = std::fmax(R(Grid::kThreads) * simt::normal_reciprocal(R(n() + 32)), R(1));
    const bool is_plain = job_.form.triangle == Triangle::kBoth
                              ? is_plainly_hermitian(differences * crowding, least * least,
                                                     matrix()[1], matrix()[n()])
                              : differences == 0;
    return kMembers > 1 ? !Lanes::any(!is_plain) : !simt::sync_block_any(!is_plain);
  }

  JAXSOLVE_INLINE Status judge_probe() const {
    R squared_length = 0, overlap = 0;
#pragma unroll 1
    for (int i = first() + Lanes::lane(); i < N; i += kLanes) {
      squared_length += norm_squared(storage_.vectors[0][i] * storage_.roots[i]);
      overlap += probe_at(i) * real(storage_.vectors[0][i]);
    }
    return job_.criteria.judge_cholesky(Lanes::sum(squared_length), Lanes::sum(overlap));
  }

  JAXSOLVE_INLINE void conclude(Status status) const {
    const auto for_each_unknown = [&](auto visit) {
#pragma unroll 1
      for (int side = 1; side <= job_.x.columns && exists(); ++side) {
#pragma unroll 1
        for (int i = Lanes::lane(); i < n(); i += kLanes)
          visit(job_.x.row(member(), i)[side - 1], side, first() + i);
      }
    };
    FinitenessProbe<T> probe;
    for_each_unknown([&](T& unknown, int side, int i) {
      probe.see(unknown = scale_of(side).out(storage_.vectors[side][i]));
    });
    if (Lanes::any(probe.tripped()) && status == kOk) status = kNotFinite;
    if (status != kOk) for_each_unknown([](T& unknown, int, int) { unknown = not_a_number<T>(); });
    if (exists() && job_.status != nullptr && Lanes::lane() == 0) job_.status[member()] = status;
  }

  const Job<T>& job_;
  Storage& storage_;
  Grid grid_;
};

template <typename Solver, typename T>
__global__ void __launch_bounds__(Solver::kThreads, Solver::kBlocks)
    grid_kernel(const __grid_constant__ Job<T> job) {
  Solver(job).run();
}

template <typename T>
void launch(simt::Stream stream, const Job<T>& job) {
  static_assert(Sizes::kLargest<T> == limit_for<T>(limits::kGridOrder));
  Sizes::choose<GridSolver, T>(job.a.rows, [&](auto* solver) {
    using Solver = std::remove_pointer_t<decltype(solver)>;
    constexpr int kMembers = Solver::kMembers;
    simt::launch(grid_kernel<Solver, T>,
                 {ceil_div(job.a.count, kMembers), Solver::kThreads,
                  kMembers * sizeof(typename Solver::Storage)},
                 stream, job);
  });
}

}  // namespace

template <typename T>
void posv_in_registers(simt::Stream stream, Stack<const T> a, Triangle triangle, Checks checks,
                       Sides<T> sides) {
  launch<T>(stream, {a, {triangle}, {checks, a.rows}, sides.b, sides.x, {}, sides.status});
}

template <typename T>
void factor_in_registers(simt::Stream stream, Stack<const T> a, CholeskyForm form,
                         SquareFactors<T> factors, Checks checks) {
  launch<T>(stream, {a, form, {checks, a.rows}, {}, {}, factors.triangles, factors.status});
}

#define INSTANTIATE(T)                                                                            \
  template void posv_in_registers(simt::Stream, Stack<const T>, Triangle, Checks, Sides<T>);      \
  template void factor_in_registers(simt::Stream, Stack<const T>, CholeskyForm, SquareFactors<T>, \
                                    Checks);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
