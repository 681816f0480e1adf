#include "device/flat_grid.h"
#include "lu/equilibration.h"
#include "lu/lu.h"
#include "triangular/substitution.h"

namespace jaxsolve {
namespace {

constexpr int kPieceLength = 4 * kStep;

template <typename T>
struct Preparation {
  Stack<const T> a;
  SquareFactors<T> factors;
  Real<T>* lengths;
  int pieces;
  uint32_t* row_keys;      // (batch, n), from zeros
  uint32_t* largest_keys;  // (batch), from zeros
  uint32_t* is_uneven;     // (batch), from zeros
  Real<T>* piece_squares;  // (batch, pieces, n)
  ExponentSpan<T>* spans;  // (2 passes, batch, rows or columns, n)

  JAXSOLVE_INLINE ExponentSpan<T>* spans_of(int pass, int64_t member, bool columns) const {
    return spans + ((pass * a.count + member) * 2 + columns) * a.rows;
  }
};

// A warp copies a piece of 32 columns, and measures it.
template <typename T>
__global__ void copy_kernel(Preparation<T> job) {
  const int n = job.a.rows, strips = ceil_div(n, kWarpSize);
  const int64_t item = thread_in_grid() / kWarpSize, piece = item / strips,
                member = piece / job.pieces;
  if (member >= job.a.count) return;
  const int j = item % strips * kWarpSize + warp_lane();
  const int begin = piece % job.pieces * kPieceLength, end = std::min(n, begin + kPieceLength);
  const Column<const T> source = {job.a.row(member, 0) + j, n, j < n ? end : 0};
  const Column<T> target = {job.factors.triangles.row(member, 0) + j, n, j < n ? end : 0};
  Real<T> squared = 0;
  uint32_t largest = 0;
#pragma unroll 1
  for (const int first : Steps<>{begin, end}) {
    T values[kStep];
    load_step(values, source, first);
    store_step(values, target, first);
    uint32_t own_key = 0;
#pragma unroll
    for (int r = 0; r < kStep; ++r) {
      squared += norm_squared(values[r]);
      const uint32_t key = simt::warp_max(size_key(values[r]));
      if (warp_lane() == r) own_key = key;
      largest = std::max(largest, key);
    }
    if (own_key != 0) simt::atomic_max(job.row_keys + member * n + first + warp_lane(), own_key);
  }
  if (j < n) job.piece_squares[piece * n + j] = squared;
  if (warp_lane() == 0) simt::atomic_max(job.largest_keys + member, largest);
}

// A thread takes row i and column i. The largest entry of a row stands in for its length.
template <typename T>
__global__ void compare_kernel(Preparation<T> job) {
  const int n = job.a.rows;
  const int64_t item = thread_in_grid(), member = item / n;
  if (member >= job.a.count) return;
  const int i = item % n;
  Real<T> squared = 0;
#pragma unroll 8
  for (int piece = 0; piece < job.pieces; ++piece) {
    squared += job.piece_squares[(member * job.pieces + piece) * n + i];
  }
  const auto square_of = [](uint32_t key) {
    return norm_squared(from_bits(Bits<T>{key} << 8 * (sizeof(Bits<T>) - sizeof key)));
  };
  if (!is_like_longest(square_of(job.row_keys[item]), square_of(job.largest_keys[member])) ||
      !is_in_range(squared)) {
    job.is_uneven[member] = 1;
  }
  job.lengths[item] = std::sqrt(squared);
  job.factors.order[item] = i;
  job.factors.shifts[item] = {};
}

// The passes of `equilibrate`. A thread takes a row or a column.
template <typename T>
__global__ void survey_kernel(Preparation<T> job, int pass) {
  const int n = job.a.rows;
  const int64_t item = thread_in_grid(), member = item / (2 * n);
  if (member >= job.a.count || !job.is_uneven[member]) return;
  const int line = item % n;
  const bool is_column = item / n % 2;
  const Column<const T> entries = {job.a.row(member, 0) + (is_column ? line : int64_t{line} * n),
                                   is_column ? n : 1, n};
  const ExponentSpan<T>* crossing = job.spans_of(0, member, !is_column);
  ExponentSpan<T> span;
#pragma unroll 1
  for (const int first : Steps<>{0, n}) {
    T values[kStep];
    load_step(values, entries, first);
#pragma unroll
    for (int r = 0; r < kStep; ++r) {
      span.see(values[r], pass == 0 ? 0 : crossing[std::min(first + r, n - 1)].shift());
    }
  }
  job.spans_of(pass, member, is_column)[line] = span;
}

// A warp takes a member.
template <typename T>
__global__ void choose_kernel(Preparation<T> job) {
  const int n = job.a.rows;
  const int64_t member = thread_in_grid() / kWarpSize;
  if (member >= job.a.count || !job.is_uneven[member]) return;
  const auto span = [&](int pass, bool of_column, int i) {
    return job.spans_of(pass, member, of_column)[i];
  };
  OrderComparison comparison;
#pragma unroll 4
  for (int i = warp_lane(); i < n; i += kWarpSize) {
    comparison.add(OrderComparison::of_line(span(0, false, i).shift(), span(1, true, i),
                                            span(0, true, i).shift(), span(1, false, i)));
  }
  const bool columns_first = comparison.over({kWarpSize}).favours_columns();
#pragma unroll 4
  for (int i = warp_lane(); i < n; i += kWarpSize) {
    job.factors.shifts[member * n + i] = {int16_t(span(columns_first, false, i).shift()),
                                          int16_t(span(!columns_first, true, i).shift())};
  }
}

// A thread takes a column.
template <typename T>
__global__ void scale_kernel(Preparation<T> job) {
  const int n = job.a.rows;
  const int64_t item = thread_in_grid(), member = item / n;
  if (member >= job.a.count || !job.is_uneven[member]) return;
  const LineShifts* shifts = job.factors.shifts + member * n;
  const int j = item % n, own_shift = shifts[j].column;
  const Column<T> column = {job.factors.triangles.row(member, 0) + j, n, n};
  Real<T> squared = 0;
#pragma unroll 1
  for (const int first : Steps<>{0, n}) {
    T values[kStep];
    load_step(values, column, first);
#pragma unroll
    for (int r = 0; r < kStep; ++r) {
      values[r] = shifted(values[r], shifts[std::min(first + r, n - 1)].row + own_shift);
      squared += norm_squared(values[r]);
    }
    store_step(values, column, first);
  }
  job.lengths[item] = std::sqrt(squared);
  if (!(squared <= Limits<T>::max())) job.factors.status[member] = kNotFinite;
}

}  // namespace

template <typename T>
void prepare(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
             SquareFactors<T> factors, Real<T>* lengths, bool may_scale) {
  const int64_t lines = a.count * a.rows, zeros = lines + 2 * a.count;
  const int pieces = ceil_div(a.rows, kPieceLength);
  uint32_t* keys = workspace.take<uint32_t>(zeros);
  const Preparation<T> job = {a,
                              factors,
                              lengths,
                              pieces,
                              keys,
                              keys + lines,
                              keys + lines + a.count,
                              workspace.take<Real<T>>(lines * pieces),
                              workspace.take<ExponentSpan<T>>(4 * lines)};
  simt::fill_bytes(stream, factors.status, 0, a.count * sizeof(Status));
  simt::fill_bytes(stream, keys, 0, zeros * sizeof(uint32_t));
  launch_threads(copy_kernel<T>, a.count * pieces * round_up(a.rows, kWarpSize), stream, job);
  launch_threads(compare_kernel<T>, lines, stream, job);
  if (!may_scale) return;
  for (const int pass : {0, 1}) launch_threads(survey_kernel<T>, 2 * lines, stream, job, pass);
  launch_threads(choose_kernel<T>, a.count * kWarpSize, stream, job);
  launch_threads(scale_kernel<T>, lines, stream, job);
}

#define INSTANTIATE(T)                                                                    \
  template void prepare(simt::Stream, const Workspace&, Stack<const T>, SquareFactors<T>, \
                        Real<T>*, bool);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
