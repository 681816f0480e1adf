// The factors as the caller gets them, with LAPACK's signs, and LAPACK's reflectors as ours.
#include "device/row_grid.h"
#include "device/scaling.h"
#include "device/strip_lines.h"
#include "qr/qr.h"

namespace jaxsolve {
namespace {

template <typename T>
struct Job {
  Stack<T> work;  // the scaled matrices, and then their reflectors and R
  QrFactors<T> factors;
  Real<T>*sizes, *flips;  // what undoes the scale of a column, and the sign of a row of R
  Status* status;

  constexpr int steps() const { return factors.packed.columns; }
};

template <typename T, typename AllLines>
__global__ void __launch_bounds__(kMaxVectorThreads)
    unit_columns_kernel(Stack<const T> a, Job<T> job) {
  const OwnColumn<AllLines> own(a);
  const auto entry = [&](int i) { return own.of(a)[i]; };
  FinitenessProbe<T> probe;
  Real<T> largest = 0;
  own.lines.stream(entry, [&](int, T x) {
    probe.see(x);
    largest = std::fmax(largest, largest_part(x));
  });
  if (probe.tripped()) job.status[own.member] = kNotFinite;
  const Real<T> down = unit_scale(own.lines.join(largest, Larger()));
  own.lines.stream(entry, [&](int i, T x) { own.of(job.work)[i] = x * down; });
  if (own.lines.leads()) job.sizes[own.member * a.columns + own.index] = unit_scale(down);
}

// LAPACK skips a real pivot with only zeros below it, and our panels negate its row.
template <typename T>
__global__ void flips_kernel(Job<T> job, T* taus) {
  const int64_t item = thread_in_grid(), member = quotient(item, job.steps());
  if (member >= job.work.count) return;
  const int k = item - member * job.steps();
  const T tau = job.factors.tau(member, k);
  bool is_needless = imag(tau) == 0 && real(tau) > Real<T>(1.99);
  load_ahead(
      k + 1, is_needless ? job.work.rows : 0, 1, [&](int i) { return job.work.row(member, i)[k]; },
      [&](int, T x) { is_needless &= size_bits(x) == 0; });
  job.flips[item] = is_needless ? -1 : 1;
  if (taus != nullptr) taus[item] = is_needless ? T(0) : tau;
}

// In place, it leaves the reflectors below R.
template <typename T>
__global__ void unscale_r_kernel(Stack<T> r, Job<T> job) {
  const OwnRow own(r);
  if (!own.exists) return;
  const int i = own.index;
  const Real<T> flip = i < job.steps() ? job.flips[own.member * job.steps() + i] : 0;
  const auto entry = [&](int j) {
    if (j < i) return r.data == job.work.data ? r.row(own.member, i)[j] : T(0);
    return job.work.row(own.member, i)[j] * (flip * job.sizes[own.member * r.columns + j]);
  };
  FinitenessProbe<T> probe;
  own.stream(entry, [&](int j, T x) { probe.see(r.row(own.member, i)[j] = x); });
  if (probe.tripped()) job.status[own.member] = kNotFinite;
}

template <typename T>
Job<T> reduce(simt::Stream stream, const Workspace& workspace, Stack<const T> a, Stack<T> work,
              Stack<T> r, T* taus, Status* status) {
  const int k = std::min(a.rows, a.columns), width = std::min(k, kPanelWidth<T>);
  const Stack<T> overlaps = {workspace.take<T>(a.count * k * width), a.count, k, width};
  const Job<T> job = {work,
                      {work.part(0, 0, a.rows, k), overlaps},
                      workspace.take<Real<T>>(a.count * a.columns),
                      workspace.take<Real<T>>(a.count * k),
                      status};
  simt::fill_bytes(stream, status, 0, a.count * sizeof(Status));
  launch_over_columns(a, [&](auto lines, int64_t blocks, int threads) {
    simt::launch(unit_columns_kernel<T, decltype(lines)>, blocks, threads, stream, a, job);
  });
  factor_qr(stream, workspace, job.factors);
  if (a.columns > k) apply_q(stream, workspace, job.factors, true, work.from(0, k));
  launch_threads(flips_kernel<T>, a.count * k, stream, job, taus);
  launch_over_rows(unscale_r_kernel<T>, stream, r, job);
  spoil_members(stream, r, status);
  return job;
}

// A block takes a panel, a square of its rows at a time. A thread takes one reflector, and as many
// others as make a chunk.
template <typename T>
__global__ void overlaps_kernel(Stack<const T> packed, const T* taus, Stack<T> overlaps) {
  constexpr int kWidth = kPanelWidth<T>, kSize = kChunkSize<T>, kChunks = kWidth / kSize;
  auto& square = simt::shared<Chunk<T>[kWidth][kChunks]>();
  const int n = packed.columns, width = overlaps.columns, panels = ceil_div(n, width);
  const int64_t member = simt::block() / panels;
  const int first = simt::block() % panels * width;
  const unsigned k = unsigned(simt::thread()) / kChunks, chunk = unsigned(simt::thread()) % kChunks;
  const int left = first + chunk * kSize;
  const auto load = [&](int i) {
    Chunk<T> entries;
#pragma unroll
    for (int c = 0; c < kSize; ++c) {
      const int j = left + c;
      entries[c] =
          j < n && j < i && i < packed.rows ? packed.row(member, i)[j] : T(j < n && j == i ? 1 : 0);
    }
    return entries;
  };
  Chunk<T> sums = {}, next = load(first + k);
  for (int top = first; top < packed.rows; top += kWidth) {
    square[k][chunk] = next;
    simt::sync_block();
    next = load(top + kWidth + k);
    Chunk<T> parts = {};  // short sums keep the error from growing with the rows
#pragma unroll 8
    for (int i = 0; i < kWidth; ++i) {
      const T own = conj(square[i][k / kSize][k % kSize]);
      const Chunk<T> others = square[i][chunk];
#pragma unroll
      for (int c = 0; c < kSize; ++c) parts[c] = multiply_add(own, others[c], parts[c]);
    }
#pragma unroll
    for (int c = 0; c < kSize; ++c) sums[c] = sums[c] + parts[c];
    simt::sync_block();
  }
  const int row = first + k;
#pragma unroll
  for (int c = 0; c < kSize; ++c) {
    if (row >= n || left + c >= first + width) continue;
    overlaps.row(member, row)[left + c - first] =
        left + c == row ? taus[member * n + row] : sums[c];
  }
}

}  // namespace

template <typename T>
void finished_qr(simt::Stream stream, const Workspace& workspace, Stack<const T> a, Stack<T> q,
                 Stack<T> r, Status* status) {
  const Stack<T> work = {workspace.take<T>(a.count * a.stride), a.count, a.rows, a.columns};
  const Job<T> job = reduce<T>(stream, workspace, a, work, r, nullptr, status);
  if (q.data == nullptr) return;
  write_identity(stream, q, {job.flips, a.count, 1, job.steps()});
  apply_q(stream, workspace, job.factors, false, q, /*is_upper=*/true);
  spoil_members(stream, q, status);
}

template <typename T>
void packed_qr(simt::Stream stream, const Workspace& workspace, Stack<const T> a, Stack<T> packed,
               T* taus) {
  Status* status = workspace.take<Status>(a.count);
  const int k = reduce(stream, workspace, a, packed, packed, taus, status).steps();
  spoil_members<T>(stream, {taus, a.count, 1, k}, status);
}

template <typename T>
void find_overlaps(simt::Stream stream, Stack<const T> packed, const T* taus, Stack<T> overlaps) {
  const int width = overlaps.columns;
  simt::launch(overlaps_kernel<T>, packed.count * ceil_div(packed.columns, width),
               kPanelWidth<T> * kPanelWidth<T> / kChunkSize<T>, stream, packed, taus, overlaps);
}

#define INSTANTIATE(T)                                                                          \
  template void finished_qr(simt::Stream, const Workspace&, Stack<const T>, Stack<T>, Stack<T>, \
                            Status*);                                                           \
  template void packed_qr(simt::Stream, const Workspace&, Stack<const T>, Stack<T>, T*);        \
  template void find_overlaps(simt::Stream, Stack<const T>, const T*, Stack<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
