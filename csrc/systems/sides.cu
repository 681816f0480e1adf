// What comes before and after the substitutions of a blocked solve: the order and the scales of the
// factors, the range of each column, the statuses, and LU's refinement.
#include "device/strip_lines.h"
#include "systems/failures.h"
#include "systems/stored_lu.h"

namespace jaxsolve {
namespace {

template <typename T>
JAXSOLVE_INLINE LineShifts shifts_of(const SideWork<T>& job, int64_t member, int i) {
  return job.form == Form::kCholesky ? LineShifts{}
                                     : job.factors.shifts[member * job.work.rows + i];
}

template <typename T, typename AllLines>
__global__ void __launch_bounds__(kMaxVectorThreads, 2) start_kernel(SideWork<T> job) {
  const OwnColumn<AllLines> own(job.sides.x);
  const Strided<const T> b = own.of(job.sides.b);
  const Strided<T> work = own.of(job.work);
  const auto source = [&](int i) {
    return job.form == Form::kLu ? source_row(job.factors, own.member, i) : i;
  };
  const auto shift = [&](int i) { return shift_in(job.form, shifts_of(job, own.member, i)); };
  const bool is_shifted = StoredMember<T>{job.factors, own.member}.has_shifts();
  int level = 0;
  if (is_shifted) {
    own.lines.stream([&](int i) { return SideScale<T>::level(b[i], shift(i)); },
                     [&](int, int of_entry) { level = std::max(level, of_entry); });
  } else {
    Real<T> largest = 0;
    own.lines.stream(
        [&](int i) { return b[source(i)]; },
        [&](int i, T value) { largest = std::fmax(largest, largest_part(work[i] = value)); });
    level = SideScale<T>::level(largest);
  }
  const SideScale<T> scale(own.lines.join(float(level), Larger()));
  if (own.lines.leads())
    job.excesses[own.member * job.sides.x.columns + own.index] = scale.excess();
  if (!is_shifted && scale.is_one()) return;
  own.lines.stream([&](int i) { return scale.in(b[source(i)], shift(source(i))); },
                   [&](int i, T value) { work[i] = value; });
}

template <typename T, typename AllLines>
JAXSOLVE_APART Status refine_own_column(const SideWork<T>& job, bool has_units, bool is_wanted) {
  const OwnColumn<AllLines> own(job.sides.x);
  Strided<T> y = own.of(job.unknowns), r = own.of(job.residuals);
  return refine_column(
      AllLines{own.lines.n, is_wanted}, StoredMember<T>{job.factors, own.member},
      solved_column(job.factors.a, job.sides, job.form, own.member, own.index, is_wanted),
      has_units, y, r);
}

template <typename T, typename AllLines>
__global__ void __launch_bounds__(kMaxVectorThreads, sizeof(T) == 16 ? 1 : 2)
    finish_kernel(const __grid_constant__ SideWork<T> job) {
  const OwnColumn<AllLines> own(job.sides.x);
  const AllLines lines = own.lines;
  const Strided<T> y = own.of(job.work), x = own.of(job.sides.x);
  const auto solved = [&](int i) { return y[i]; };
  const int excess = job.excesses[own.member * job.sides.x.columns + own.index];
  const bool is_lu = job.form != Form::kCholesky,
             is_shifted = StoredMember<T>{job.factors, own.member}.has_shifts();
  FinitenessProbe<T> probe;
  GradingProbe<T> grading;
  lines.stream(solved, [&](int, T value) { probe.see(value), grading.see(value); });
  const int tiny = GradingProbe<T>::tiny_beside(lines.join(float(grading.level()), Larger()));
  float tiny_unknowns = grading.count_below(tiny);
  if (is_lu && tiny_unknowns == 2) {
    tiny_unknowns = 0;
    lines.stream(solved, [&](int, T value) { tiny_unknowns += size_key(value) < tiny; });
  }
  if (is_shifted || excess != 0 || x.data != y.data) {
    lines.stream(solved, [&](int i, T value) {
      const int row = job.form == Form::kTransposedLu ? source_row(job.factors, own.member, i) : i;
      const int shift = is_shifted ? shift_out(job.form, shifts_of(job, own.member, row)) : 0;
      probe.see(x[row] = shift + excess == 0 ? value : shifted(value, shift + excess));
    });
  }
  Status status = job.factors.status[own.member];
  if (lines.join(float(probe.tripped()), Larger()) > 0 && status == kOk) status = kNotFinite;
  if (is_lu) {
    const bool is_graded = lines.join(tiny_unknowns, Add()) >= least_tiny_unknowns(lines.n);
    const bool has_units =
        is_shifted && has_units_on_both_sides(lines, StoredMember<T>{job.factors, own.member});
    const bool is_wanted = lines.exists && status == kOk && (is_graded || has_units);
    if (lines.anywhere(is_wanted)) {
      const Status refined = refine_own_column<T, AllLines>(job, has_units, is_wanted);
      if (is_wanted) status = refined;
    }
    simt::sync_block();
  }
  if (status != kOk) lines.own([&](int, int i) { x[i] = not_a_number<T>(); });
  if (lines.leads()) report_column(job.sides, own.member, own.index, status);
}

}  // namespace

template <typename T>
void start_sides(simt::Stream stream, const SideWork<T>& job) {
  launch_over_columns(job.sides.x, [&](auto lines, int64_t blocks, int threads) {
    simt::launch(start_kernel<T, decltype(lines)>, blocks, threads, stream, job);
  });
}

template <typename T>
void finish_sides(simt::Stream stream, const SideWork<T>& job) {
  launch_by_columns(stream, job.sides, [&] {
    launch_over_columns(job.sides.x, [&](auto lines, int64_t blocks, int threads) {
      simt::launch(finish_kernel<T, decltype(lines)>, blocks, threads, stream, job);
    });
  });
}

#define INSTANTIATE(T)                                         \
  template void start_sides(simt::Stream, const SideWork<T>&); \
  template void finish_sides(simt::Stream, const SideWork<T>&);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
