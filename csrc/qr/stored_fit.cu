// A fit with stored factors, its test and its refinement, by a block for each column of the sides.
// So only the suspects are refined, and the host need not ask whether there are any.
#include "qr/fit_rules.h"
#include "qr/strips.h"
#include "systems/failures.h"

namespace jaxsolve {
namespace {

template <typename T>
struct Job {
  StoredQr<T> qr;
  Fit fit;
  Sides<T> sides;
};

template <typename T>
struct Storage {
  Strips<T> strips;
  T *f, *g;        // which a solve turns into r and x
  T *r, *x;        // the sums of the corrections
  Real<T>* terms;  // the sizes in A^H r

  constexpr Storage(SharedLayout& layout, int m, int n, int threads)
      : strips(layout, n, threads),
        f(layout.take<T>(m)),
        g(layout.take<T>(n)),
        r(layout.take<T>(m)),
        x(layout.take<T>(n)),
        terms(layout.take<Real<T>>(n)) {}
};

template <typename T>
class StoredFit {
 public:
  JAXSOLVE_INLINE explicit StoredFit(const Job<T>& job)
      : job_(job),
        storage_(SharedLayout::place<Storage<T>>(m(), n(), simt::threads())),
        member_(unsigned(simt::block()) / job.sides.x.columns),
        column_(unsigned(simt::block()) % job.sides.x.columns) {}

  JAXSOLVE_INLINE void run() {
    Status status = job_.qr.status[member_];
    if (status == kOk) status = fit();
    if (simt::thread() == 0) report_column(job_.sides, member_, column_, status);
    if (status == kOk) return;
    for_each_in_block(job_.sides.x.rows, [&](int i) { result(i) = not_a_number<T>(); });
  }

 private:
  using R = Real<T>;
  using Scale = SideScale<T>;

  JAXSOLVE_INLINE Status refine(int level) {
    const int excess = excess_for_refinement<T>(level);
    for_each_in_block(m(), [&](int i) { storage_.r[i] = T(0); });
    for_each_in_block(n(), [&](int j) { storage_.x[j] = T(0); });
    R size_of_sides = 0, last_step = 0;
#pragma unroll 1
    for (int step = 0; step <= kCorrections; ++step) {
      load(excess);
      if (step > 0) find_residuals();
      const R size = largest(storage_.f, storage_.g);
      if (step == 0) size_of_sides = size;
      last_step = 0;
      if (size == 0) break;
      solve(Fit::kAugmented);
      const R change = largest(storage_.f, storage_.g);
      if (step > 0 && !(change < largest(storage_.r, storage_.x) / 2)) break;
      last_step = change;
      for_each_in_block(m(), [&](int i) { storage_.r[i] = storage_.r[i] + storage_.f[i]; });
      for_each_in_block(n(), [&](int j) { storage_.x[j] = storage_.x[j] + storage_.g[j]; });
    }
    if (is_lost(last_step, size_of_sides)) return kNotConverged;
    return store(storage_.r, storage_.x, excess) ? kOk : kNotFinite;
  }

  JAXSOLVE_INLINE int m() const { return job_.qr.a.rows; }
  JAXSOLVE_INLINE int n() const { return job_.qr.a.columns; }
  JAXSOLVE_INLINE bool has_f() const { return job_.fit != Fit::kLeastNorm; }
  JAXSOLVE_INLINE bool has_g() const { return job_.fit != Fit::kLeastSquares; }
  JAXSOLVE_INLINE const R* scales() const { return job_.qr.scales + int64_t{member_} * n(); }
  JAXSOLVE_INLINE T pivot(int j) const { return job_.qr.factors.packed.row(member_, j)[j]; }
  JAXSOLVE_INLINE T& result(int i) const { return job_.sides.x.row(member_, i)[column_]; }

  JAXSOLVE_INLINE T given_f(int i) const {
    return has_f() ? job_.sides.b.row(member_, i)[column_] : T(0);
  }
  JAXSOLVE_INLINE T given_g(int j) const {
    return has_g() ? job_.sides.b.row(member_, (has_f() ? m() : 0) + j)[column_] : T(0);
  }

  // That of g on its way in, and of x on its way out.
  JAXSOLVE_INLINE int shift(int j) const {
    return job_.fit == Fit::kAugmented ? 0 : Binary<R>::exponent_of(scales()[j]);
  }

  JAXSOLVE_INLINE Status fit() {
    const int level_of_f = storage_.strips.template total<int>(
        m(), Highest(), [&](int i) { return Scale::level(given_f(i)); });
    const int level_of_g = storage_.strips.template total<int>(
        n(), Highest(), [&](int j) { return Scale::level(given_g(j), shift(j)); });
    const int level = std::max(level_of_f, level_of_g), excess = Scale(level).excess();
    if (!load(excess)) return kNotFinite;
    // A gradient has only one of the two sides in each of its solves.
    solve(job_.fit, level_of_f > 0, level_of_g > 0);
    if (!store(storage_.f, storage_.g, excess)) return kNotFinite;
    const bool is_suspect =
        warp_in_block() == 0 && may_have_lost_digits(level_of_f, level_of_g, excess);
    return simt::sync_block_any(is_suspect) ? refine_apart(job_, level) : kOk;
  }

  static JAXSOLVE_APART Status refine_apart(const Job<T>& job, int level) {
    return StoredFit(job).refine(level);
  }

  // These two tell whether all was finite.
  JAXSOLVE_INLINE bool load(int excess) const {
    FinitenessProbe<T> probe;
    for_each_in_block(m(), [&](int i) { probe.see(storage_.f[i] = shifted(given_f(i), -excess)); });
    for_each_in_block(
        n(), [&](int j) { probe.see(storage_.g[j] = shifted(given_g(j), shift(j) - excess)); });
    return !simt::sync_block_any(probe.tripped());
  }

  JAXSOLVE_INLINE bool store(const T* r, const T* x, int excess) const {
    FinitenessProbe<T> probe;
    const int rows = has_g() ? m() : 0;
    for_each_in_block(rows, [&](int i) { probe.see(result(i) = shifted(r[i], excess)); });
    for_each_in_block(has_f() ? n() : 0, [&](int j) {
      probe.see(result(rows + j) = shifted(x[j], shift(j) + excess));
    });
    return !simt::sync_block_any(probe.tripped());
  }

  // With Q^H f = [c; d] and h = R^-H g: x = R^-1 (c - h), and r = Q [h; d].
  JAXSOLVE_INLINE void solve(Fit fit, bool uses_f = true, bool uses_g = true) const {
    const Corner<const T> packed = corner_of(job_.qr.factors.packed, member_),
                          overlaps = corner_of(job_.qr.factors.overlaps, member_);
    T *f = storage_.f, *g = storage_.g;
    if (uses_g) storage_.strips.solve_adjoint(packed, g);
#pragma unroll 1
    for (const bool adjoint : {true, false}) {
      if (adjoint ? uses_f : fit != Fit::kLeastSquares)
        storage_.strips.reflect(packed, overlaps, adjoint, SharedColumn<T>{f, m()});
      if (!adjoint) break;
      for_each_in_block(n(), [&](int j) {
        const T head = g[j];
        g[j] = f[j] - head, f[j] = head;
      });
      simt::sync_block();
    }
    if (fit != Fit::kLeastNorm) storage_.strips.solve(packed, g);
  }

  // By one warp.
  JAXSOLVE_INLINE bool may_have_lost_digits(int level_of_f, int level_of_g, int excess) const {
    const auto levels_of = [&](int j) {
      return ColumnLevels{Binary<R>::exponent_of(real(pivot(j))),
                          Binary<R>::exponent_of(scales()[j]), Scale::level(storage_.g[j], excess),
                          Scale::level(given_g(j), shift(j))};
    };
    const auto judge = [&](auto levels) {
      for (int j = warp_lane(); j < n(); j += kWarpSize) levels.see(levels_of(j));
      levels.join_over({kWarpSize});
      return levels.template may_have_lost_digits</*kHasG=*/true>(
          m(), n(), level_of_f, level_of_g, [&](auto test) {
            bool passes = false;
            for (int j = warp_lane(); j < n(); j += kWarpSize) passes |= test(levels_of(j));
            return simt::ballot(passes) != 0;
          });
    };
    return has_f() ? judge(FitLevels<true>()) : judge(FitLevels<false>());
  }

  JAXSOLVE_INLINE R largest(const T* of_rows, const T* of_columns) const {
    return storage_.strips.template total<R>(m(), Larger(), [&](int i) {
      return std::fmax(size_of_step(of_rows[i]), i < n() ? size_of_step(of_columns[i]) : R(0));
    });
  }

  // f <- f - r - A x, and g <- g - A^H r.
  JAXSOLVE_INLINE void find_residuals() const {
    const Corner<const T> a = corner_of(job_.qr.a, member_);
    T *f = storage_.f, *g = storage_.g;
    const T* r = storage_.r;
    Strips<T>::multiply(a, scales(), storage_.x, [&](int i, T product, R terms) {
      f[i] =
          beyond_rounding(f[i] - (r[i] + product), largest_part(f[i]) + largest_part(r[i]) + terms);
    });
    storage_.strips.sum_columns(
        a, Part::kAll,
        [&](int i, int j, T entry) {
          return T(largest_part(entry * scales()[j]) * largest_part(r[i]));
        },
        [&](int j, T sum) { storage_.terms[j] = largest_part(g[j]) + real(sum); });
    storage_.strips.sum_columns(
        a, Part::kAll, [&](int i, int j, T entry) { return conj(entry * scales()[j]) * r[i]; },
        [&](int j, T sum) { g[j] = beyond_rounding(g[j] - sum, storage_.terms[j]); });
  }

  JAXSOLVE_INLINE bool is_lost(R last_step, R size_of_sides) const {
    const auto over_columns = [&](auto term) {
      return storage_.strips.template total<R>(n(), Larger(), term);
    };
    const R largest_scale = over_columns([&](int j) { return scales()[j]; });
    const R least_unit = 1 / over_columns([&](int j) { return 1 / scales()[j]; }) / largest_scale;
    const R size = over_columns(
        [&](int j) { return largest_part(storage_.x[j]) * (scales()[j] / largest_scale); });
    return over_columns([&](int j) { return is_out_of_reach(pivot(j)); }) > 0 ||
           has_not_converged(last_step, size, size_of_sides * least_unit);
  }

  const Job<T>& job_;
  const Storage<T> storage_;
  const unsigned member_, column_;
};

template <typename T>
__global__ void __launch_bounds__(kMaxStripThreads, 1)
    stored_fit_kernel(const __grid_constant__ Job<T> job) {
  StoredFit<T>(job).run();
}

}  // namespace

template <typename T>
void stored_gels(simt::Stream stream, StoredQr<T> qr, Fit fit, Sides<T> sides) {
  const int m = qr.a.rows, n = qr.a.columns;
  if (m > limits::kMaxStripRows || n > limits::kMaxStripColumns) {
    throw std::invalid_argument("the kernel for stored QR factors does not take this shape");
  }
  const int64_t blocks = qr.a.count * sides.x.columns;
  const int threads = threads_for_strips<T>(m, n, blocks);
  launch_by_columns(stream, sides, [&] {
    simt::launch(stored_fit_kernel<T>,
                 {blocks, threads, SharedLayout::bytes<Storage<T>>(m, n, threads)}, stream,
                 Job<T>{qr, fit, sides});
  });
}

#define INSTANTIATE(T) template void stored_gels(simt::Stream, StoredQr<T>, Fit, Sides<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
