// Solves with a larger triangle of the caller's. The substitution is not scaled; a column for which
// that was wrong is solved again, slowly.
#include "device/strip_lines.h"
#include "systems/failures.h"
#include "systems/triangle_scaling.h"

namespace jaxsolve {
namespace {

template <typename T>
struct Job {
  Triangular<T> triangular;
  Sides<T> sides;
  int* shifts;  // of the rows, for each block
};

// Finds the shifts of the rows. A warp takes a row.
template <typename T, typename AllLines>
JAXSOLVE_APART Status survey_rows(const Job<T>& job, int* shifts) {
  const OwnColumn<AllLines> own(job.sides.x);
  const Triangular<T>& triangular = job.triangular;
  const int n = own.lines.n;
  TriangleSurvey<T> survey;
  for (int i = warp_in_block(); i < n; i += warps_in_block()) {
    const T pivot = triangular.unit_diagonal ? T(1) : triangular.at(own.member, i, i);
    const int begin = triangular.runs_backward() ? i + 1 : 0, end = begin > i ? n : i;
    Bits<T> size = size_bits(pivot);
#pragma unroll 4
    for (int j = begin + warp_lane(); j < end; j += kWarpSize)
      size = std::max(size, size_bits(triangular.at(own.member, i, j)));
    size = LaneGroup{kWarpSize}.reduce(size, [](Bits<T> a, Bits<T> b) { return std::max(a, b); });
    survey.see(i, size, pivot);
    if (warp_lane() == 0) shifts[i] = triangular.unit_diagonal ? 0 : shift_of_row(size);
  }
  return survey.verdict([&](double x) { return own.lines.join(x, Larger()); });
}

// Tells whether x is finite.
template <typename T, typename AllLines>
JAXSOLVE_APART bool solve_in_range(const Job<T>& job, const int* shifts, bool is_wanted) {
  const OwnColumn<AllLines> own(job.sides.x);
  const AllLines lines = {own.lines.n, is_wanted};
  const Strided<const T> b = own.of(job.sides.b);
  const Strided<T> x = own.of(job.sides.x);
  int level = 0;
  lines.own([&](int, int i) { level = std::max(level, SideScale<T>::level(b[i], shifts[i])); });
  const auto scale = SideScale<T>::raising(lines.join(float(level), Larger()));
  lines.own([&](int, int i) { x[i] = scale.in(b[i], shifts[i]); });
  lines.substitute(
      [&](int i, int j) { return shifted(job.triangular.at(own.member, i, j), shifts[i]); },
      job.triangular.runs_backward(), job.triangular.unit_diagonal, x);
  FinitenessProbe<T> probe;
  lines.own([&](int, int i) { probe.see(x[i] = scale.out(x[i])); });
  return lines.join(float(probe.tripped()), Larger()) == 0;
}

template <typename T, typename AllLines>
__global__ void __launch_bounds__(kMaxVectorThreads, sizeof(T) == 16 ? 1 : 2)
    judge_triangle_kernel(const __grid_constant__ Job<T> job) {
  const OwnColumn<AllLines> own(job.sides.x);
  const AllLines lines = own.lines;
  const Strided<T> x = own.of(job.sides.x);
  // A row is light only if its pivot is. A heavy one does harm through its pivot, or by overflow.
  bool has_odd_pivot = false;
  for_each_in_block(job.triangular.unit_diagonal ? 0 : lines.n, [&](int i) {
    has_odd_pivot |= shift_of_row(size_bits(job.triangular.at(own.member, i, i))) != 0;
  });
  FinitenessProbe<T> probe;
  Real<T> largest = 0;
  lines.stream([&](int i) { return Pack<T, 2>{{own.of(job.sides.b)[i], x[i]}}; },
               [&](int, Pack<T, 2> pair) {
                 largest = std::fmax(largest, largest_part(pair[0]));
                 probe.see(pair[1]);
               });
  largest = lines.join(largest, Larger());
  bool is_finite = lines.join(float(probe.tripped()), Larger()) == 0;
  has_odd_pivot = simt::sync_block_any(has_odd_pivot);
  const bool is_in_range = SideScale<T>::raising(SideScale<T>::level(largest)).is_one();
  const bool is_doubtful = lines.exists && (has_odd_pivot || !is_in_range || !is_finite);
  Status status = kOk;
  if (lines.anywhere(is_doubtful)) {
    int* shifts = job.shifts + simt::block() * lines.n;
    status = survey_rows<T, AllLines>(job, shifts);
    if (status == kOk) {
      const bool is_finite_now = solve_in_range<T, AllLines>(job, shifts, is_doubtful);
      if (is_doubtful) is_finite = is_finite_now;
    }
  }
  if (status == kOk && !is_finite) status = kNotFinite;
  if (status != kOk) lines.own([&](int, int i) { x[i] = not_a_number<T>(); });
  if (lines.leads()) report_column(job.sides, own.member, own.index, status);
}

}  // namespace

template <typename T>
void solve_triangle(simt::Stream stream, const Workspace& workspace, Triangular<T> triangular,
                    Sides<T> sides) {
  simt::copy_bytes(stream, sides.x.data, sides.b.data, sides.x.count * sides.x.stride * sizeof(T));
  substitute(stream, workspace, triangular, sides.x);
  launch_by_columns(stream, sides, [&] {
    launch_over_columns(sides.x, [&](auto lines, int64_t blocks, int threads) {
      const Job<T> job = {triangular, sides, workspace.take<int>(blocks * sides.x.rows)};
      simt::launch(judge_triangle_kernel<T, decltype(lines)>, blocks, threads, stream, job);
    });
  });
}

#define INSTANTIATE(T) \
  template void solve_triangle(simt::Stream, const Workspace&, Triangular<T>, Sides<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
