// The tests of checks.h for stored factors. Their probe passes through the triangles as one more
// column beside those of b, which costs almost nothing.
#include "device/block_totals.h"
#include "device/flat_grid.h"
#include "systems/checks.h"
#include "systems/systems.h"

namespace jaxsolve {
namespace {

template <typename T>
struct Job {
  using R = Real<T>;

  SquareFactors<T> factors;
  const R* lengths;
  Criteria<R> criteria;
  Status* verdicts;
  Stack<T> work;  // the columns of b, and then the probe x
  Stack<T> y;
  bool *is_amplified, *is_suspect;

  constexpr int n() const { return factors.triangles.rows; }
  constexpr T& x(int64_t member, int i) const { return work.row(member, i)[work.columns - 1]; }
  constexpr R length(int64_t member, int i) const { return lengths[member * n() + i]; }

  JAXSOLVE_INLINE R start(int64_t member, int i) const {
    return scattered_value<R>(i) * (factors.is_lu() ? 1 : length(member, i));
  }
};

// In each of the next five, a block takes a member.

template <typename T>
__global__ void __launch_bounds__(kMaxVectorThreads) start_probe_kernel(Job<T> job) {
  for_each_in_block(job.n(), [&](int i) { job.x(simt::block(), i) = job.start(simt::block(), i); });
}

template <typename T>
__global__ void __launch_bounds__(kMaxVectorThreads) judge_cholesky_kernel(Job<T> job) {
  using R = Real<T>;
  const int64_t member = simt::block();
  const R squared_length = block_total<R>(job.n(), Add(), [&](int i) {
    return norm_squared(job.x(member, i) * job.length(member, i));
  });
  const R overlap = block_total<R>(
      job.n(), Add(), [&](int i) { return job.start(member, i) * real(job.x(member, i)); });
  if (simt::thread() > 0) return;
  const Status status = job.factors.status[member];
  job.verdicts[member] =
      status != kOk ? status : job.criteria.judge_cholesky(squared_length, overlap);
}

template <typename T>
__global__ void __launch_bounds__(kMaxVectorThreads) screen_lower_kernel(Job<T> job) {
  const int64_t member = simt::block();
  const auto amplified = block_total<Real<T>>(
      job.n(), Larger(), [&](int i) { return largest_part(job.x(member, i)); });
  if (simt::thread() == 0) job.is_amplified[member] = amplified > job.criteria.plain_amplification;
}

// For a suspect, it scales x to unit length and starts y, as `review_lu` does.
template <typename T>
__global__ void __launch_bounds__(kMaxVectorThreads) screen_upper_kernel(Job<T> job) {
  using R = Real<T>;
  const int64_t member = simt::block();
  const int n = job.n();
  const Status status = job.factors.status[member];
  const auto scaled = [&](int i) { return job.x(member, i) * job.length(member, i); };
  const R down =
      unit_scale(block_total<R>(n, Larger(), [&](int i) { return largest_part(scaled(i)); }));
  const R squared = block_total<R>(n, Add(), [&](int i) { return norm_squared(scaled(i) * down); });
  const bool is_suspect = status == kOk && (job.is_amplified[member] ||
                                            !(squared / down / down <= job.criteria.plain_image));
  if (simt::thread() == 0) job.verdicts[member] = status, job.is_suspect[member] = is_suspect;
  if (!is_suspect) return;
  const R inverse_length = 1 / std::sqrt(squared);
  for_each_in_block(n, [&](int i) {
    job.x(member, i) = job.x(member, i) * down * inverse_length;
    *job.y.row(member, i) = conj(scaled(i)) * job.length(member, i);
  });
}

// The passes over the factors are slow, but few members get that far.
template <typename T>
__global__ void __launch_bounds__(kMaxVectorThreads) review_kernel(Job<T> job) {
  using R = Real<T>;
  const int64_t member = simt::block();
  if (!job.is_suspect[member]) return;
  const int n = job.n();
  const auto at = [&](int i, int j) { return job.factors.triangles.row(member, i)[j]; };
  const auto y = [&](int i) { return *job.y.row(member, i); };
  const auto conclude = [&](Status status) {
    if (simt::thread() == 0) job.verdicts[member] = status;
  };
  bool has_grown = false;
  for_each_in_block(job.is_amplified[member] ? n : 0, [&](int j) {
    const R limit = job.criteria.most_growth * job.length(member, j);
#pragma unroll 8
    for (int k = 0; k <= j; ++k) has_grown |= largest_part(at(k, j)) > limit;
  });
  if (simt::sync_block_any(has_grown)) return conclude(kUnstable);
  if (job.criteria.checks != Checks::kAll) return;
  const R squared_length = block_total<R>(n, Add(), [&](int i) { return norm_squared(y(i)); });
  if (job.criteria.is_far_from_singular(squared_length)) return;

  // No term is negative, so the sum is often settled long before it is complete.
  R noise = 0;
  for (int done = 0; done < n && job.criteria.outweighs(noise); done += simt::threads()) {
    const int k = n - 1 - done - simt::thread();
    R left = k < 0 ? 0 : modulus(y(k)), right = 0;
#pragma unroll 4
    for (int j = n - 1; j >= k && k >= 0; --j) {
      right += modulus(at(k, j)) * modulus(job.x(member, j));
      if (j > k) left += modulus(at(j, k)) * modulus(y(j));
    }
    noise += block_total(left * right, Add());
  }
  if (!job.criteria.outweighs(noise)) conclude(kSingular);
}

// The whole test by a team, with a lane for each row.
template <typename T>
__global__ void team_kernel(Job<T> job, int lane_bits) {
  using R = Real<T>;
  const Lines<1> lines = {{1 << lane_bits}, job.n()};
  const int64_t item = thread_in_grid() >> lane_bits,
                member = std::min(item, job.factors.triangles.count - 1);
  const T* stored = job.factors.triangles.row(member, 0);
  const auto at = [&](int i, int j) { return stored[i * lines.n + j]; };
  R start = 0, lengths[1] = {};
  lines.own([&](int, int i) { start = job.start(member, i), lengths[0] = job.length(member, i); });
  T x[1] = {start};
  const bool is_lu = job.factors.is_lu();
  lines.substitute([&](int i, int k) { return is_lu ? at(i, k) : conj(at(k, i)); }, false, is_lu,
                   x);
  const bool is_amplified =
      lines.group.ballot(largest_part(x[0]) > job.criteria.plain_amplification);
  lines.substitute(at, /*backward=*/true, /*unit_diagonal=*/false, x);
  const R squared_length = lines.group.reduce(norm_squared(x[0] * lengths[0]), Add());
  Status status = job.factors.status[member];
  if (is_lu) {
    const bool is_suspect =
        status == kOk && (is_amplified || !(squared_length <= job.criteria.plain_image));
    if (simt::ballot(is_suspect) != 0) {
      const Status verdict = review_lu(lines, at, job.criteria, lengths, x, is_amplified);
      if (is_suspect) status = verdict;
    }
  } else {
    const R overlap = lines.group.reduce(start * real(x[0]), Add());
    if (status == kOk) status = job.criteria.judge_cholesky(squared_length, overlap);
  }
  if (item == member && lines.group.lane() == 0) job.verdicts[member] = status;
}

}  // namespace

template <typename T>
void check_and_solve(simt::Stream stream, const Workspace& workspace, SquareFactors<T> factors,
                     const Real<T>* lengths, Checks checks, Status* verdicts, Sides<T> sides) {
  const Stack<const T> triangles = factors.triangles;
  const int64_t batch = triangles.count;
  const int n = triangles.rows, columns = sides.x.columns + 1, threads = vector_threads(n);
  Job<T> job = {factors, lengths, {checks, n}, verdicts, {}, {}, {}, {}};
  if (n <= kMaxTeamOrder && columns == 1) {
    return launch_threads(team_kernel<T>, batch << bits_for(n), stream, job, bits_for(n));
  }
  if (fits_on_chip<T>(n, batch))
    return check_on_chip(stream, factors, lengths, checks, verdicts, sides);
  job.verdicts = columns == 1 ? verdicts : workspace.take<Status>(batch);
  auto of_sides =
      SideWork<T>::in(workspace, factors, job.factors.is_lu() ? Form::kLu : Form::kCholesky, sides,
                      /*spare_columns=*/1);
  job.work = of_sides.work;
  const auto substitute = [&](bool upper, Reading reading, Stack<T> x, const bool* only = nullptr) {
    substitute_chain<T>(stream, workspace, {triangles, upper, reading, !upper}, x, only);
  };
  simt::launch(start_probe_kernel<T>, batch, threads, stream, job);
  if (columns > 1) start_sides(stream, of_sides);
  if (job.factors.is_lu()) {
    job.y = {workspace.take<T>(batch * n), batch, n, 1};
    job.is_suspect = workspace.take<bool>(2 * batch);
    job.is_amplified = job.is_suspect + batch;
    substitute(false, Reading::kPlain, job.work);
    simt::launch(screen_lower_kernel<T>, batch, threads, stream, job);
    substitute(true, Reading::kPlain, job.work);
    simt::launch(screen_upper_kernel<T>, batch, threads, stream, job);
    if (checks == Checks::kAll) {
      for (const bool upper : {true, false})
        substitute(upper, Reading::kTransposed, job.y, job.is_suspect);
    }
    simt::launch(review_kernel<T>, batch, threads, stream, job);
  } else {
    for (const Reading reading : {Reading::kAdjoint, Reading::kPlain})
      substitute(true, reading, job.work);
    simt::launch(judge_cholesky_kernel<T>, batch, threads, stream, job);
  }
  of_sides.factors.status = job.verdicts;
  if (columns > 1) finish_sides(stream, of_sides);
}

#define INSTANTIATE(T)                                                                            \
  template void check_and_solve(simt::Stream, const Workspace&, SquareFactors<T>, const Real<T>*, \
                                Checks, Status*, Sides<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
