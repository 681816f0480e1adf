// Stored factors of matrices so small that a block for each would mostly idle.
#include "kernels/dense/failures.h"
#include "kernels/dense/stored_lu.h"
#include "kernels/dense/tile.h"
#include "kernels/equilibration.h"
#include "kernels/symmetry.h"

namespace jaxsolve {
namespace {

// A team's matrix in shared memory, with a lane for each row or each column.
template <typename T>
struct TeamMatrix {
  LaneGroup team;
  int64_t member;
  int n, lane;
  bool exists;  // this lane's row, and its column
  Tile<T> tile;

  JAXSOLVE_INLINE TeamMatrix(Stack<const T> a, int lane_bits)
      : team{1 << lane_bits},
        member(thread_in_grid() >> lane_bits),
        n(a.rows),
        lane(team.lane()),
        exists(member < a.count && lane < n),
        tile{simt::dynamic_shared<T>() + (simt::thread() - lane) * (team.lanes + 1),
             team.lanes + 1} {
    for (int i = 0; i < n; ++i)
      simt::copy_async(&tile.at(i, lane), a.row(member, i) + lane, exists);
    simt::await_copies();
    simt::sync_warp();
  }

  JAXSOLVE_INLINE Lines<1> lines() const { return {team, n}; }
  JAXSOLVE_INLINE T& operator()(int i, int j) const { return tile.at(i, j); }

  JAXSOLVE_INLINE void store(Stack<T> target, Status* statuses, Status status) const {
    simt::sync_warp();
    if (!exists) return;
    for (int i = 0; i < n; ++i) target.row(member, i)[lane] = tile.at(i, lane);
    if (lane == 0) statuses[member] = status;
  }
};

template <typename T>
__global__ void cholesky_kernel(Stack<const T> a, Triangle triangle, CholeskyFactors<T> factors,
                                int lane_bits) {
  const TeamMatrix<T> matrix(a, lane_bits);
  const Tile<T> tile = matrix.tile;
  const int n = matrix.n, j = matrix.lane, rows = j < n ? j + 1 : 0;
  Status status = triangle == Triangle::kBoth ? judge_symmetry<T>(matrix.lines(), matrix) : kOk;
  simt::sync_warp();
  FinitenessProbe<T> probe;
  for (int i = 0; i < rows; ++i) {
    if (triangle == Triangle::kBoth) tile.at(i, j) = mean(tile.at(i, j), conj(tile.at(j, i)));
    if (triangle == Triangle::kLower) tile.at(i, j) = conj(tile.at(j, i));
    probe.see(tile.at(i, j));
    if (i < j) tile.at(j, i) = T(0);
  }
  if (matrix.team.ballot(probe.tripped())) status = kNotFinite;
  for (int k = 0; k < n; ++k) {
    T entry = k < rows ? tile.at(k, j) : T(0);
    const Real<T> pivot = matrix.team.broadcast(real(entry), k);
    if (status == kOk && !(pivot >= Limits<T>::min()))
      status = at_pivot(kNotPositiveDefinite, k + 1);
    entry = (j == k ? T(pivot) : entry) * reciprocal_sqrt(pivot);
    if (k < rows) tile.at(k, j) = entry;
    simt::sync_warp();
    for (int i = k + 1; i < rows; ++i) {
      tile.at(i, j) = multiply_add(-conj(tile.at(k, i)), entry, tile.at(i, j));
    }
  }
  matrix.store(factors.triangles, factors.status, status);
}

template <typename T>
__global__ void lu_kernel(Stack<const T> a, LuFactors<T> factors, Real<T>* lengths, int lane_bits) {
  using R = Real<T>;
  const TeamMatrix<T> matrix(a, lane_bits);
  const Tile<T> tile = matrix.tile;
  const LaneGroup team = matrix.team;
  const int n = matrix.n, lane = matrix.lane;
  R row_square, column_square;
  const auto measure = [&] {
    row_square = column_square = 0;
    for (int i = 0; i < n && lane < n; ++i) {
      row_square += norm_squared(tile.at(lane, i));
      column_square += norm_squared(tile.at(i, lane));
    }
  };
  measure();
  const R longest = team.reduce(row_square, Larger());
  const bool is_uneven =
      matrix.exists && !(is_like_longest(row_square, longest) && is_in_range(column_square));
  int row_shift[1] = {}, column_shift[1] = {};
  if (simt::ballot(is_uneven) != 0) {
    equilibrate<T>(matrix.lines(), matrix, team.ballot(is_uneven), row_shift, column_shift);
    simt::sync_warp();
    measure();
  }
  Status status = team.ballot(!(column_square <= Limits<T>::max())) ? kNotFinite : kOk;
  int origin = lane;
  for (int k = 0; k < n; ++k) {
    simt::sync_warp();
    const bool competes = lane >= k && lane < n;
    const Bits<T> key = competes ? magnitude_bits(sum_of_parts(tile.at(lane, k))) : 0;
    const Bits<T> best = team.reduce(key, [](Bits<T> x, Bits<T> y) { return std::max(x, y); });
    const int row = simt::lowest_bit(team.ballot(competes && key == best));
    if (status == kOk && best < magnitude_bits(Limits<T>::min()))
      status = at_pivot(kSingular, k + 1);
    if (status == kOk && best > magnitude_bits(Limits<T>::max())) status = kNotFinite;
    origin = team.broadcast(origin, lane == k ? row : lane == row ? k : lane);
    simt::sync_warp();
    const T rising = tile.at(row, lane);
    tile.at(row, lane) = tile.at(k, lane);
    tile.at(k, lane) = rising;
    simt::sync_warp();
    if (lane <= k || lane >= n) continue;
    const T multiplier = tile.at(lane, k) = Divisor<T>(tile.at(k, k)).divide(tile.at(lane, k));
    for (int j = k + 1; j < n; ++j) {
      tile.at(lane, j) = multiply_add(-multiplier, tile.at(k, j), tile.at(lane, j));
    }
  }
  matrix.store(factors.triangles, factors.status, status);
  if (!matrix.exists) return;
  factors.order[matrix.member * n + lane] = origin;
  factors.shifts[matrix.member * n + lane] = {int16_t(row_shift[0]), int16_t(column_shift[0])};
  lengths[matrix.member * n + lane] = std::sqrt(column_square);
}

// A team takes a column, with a lane for each row.
template <typename T, Form kForm>
__global__ void solve_kernel(LuFactors<T> factors, Sides<T> sides, int lane_bits) {
  const LaneGroup team = {1 << lane_bits};
  const int n = sides.x.rows, columns = sides.x.columns, i = std::min(team.lane(), n - 1);
  const int64_t item = thread_in_grid() >> lane_bits, items = sides.x.count * columns;
  const int64_t member = std::min(item, items - 1) / columns;
  const int column = std::min(item, items - 1) - member * columns;
  const T* stored = factors.triangles.row(member, 0);
  constexpr bool kIsLu = kForm != Form::kCholesky;
  const int place = kIsLu ? source_row(factors, member, i) : i;
  const LineShifts own_shifts = kIsLu ? factors.shifts[member * n + i] : LineShifts{};
  const int row_shift = kIsLu ? team.broadcast(int{own_shifts.row}, place) : 0;
  Status status = factors.status[member];

  T value = sides.b.row(member, kForm == Form::kLu ? place : i)[column];
  const Divisor<T> diagonal(stored[i * n + i]);
  const int shift = kForm == Form::kLu ? row_shift : own_shifts.column;
  const SideScale<T> scale(team.reduce(float(SideScale<T>::level(value, shift)), Larger()));
  value = scale.in(value, shift);
  const auto substitute = [&](bool backward, bool across, bool unit_diagonal) {
#pragma unroll 4
    for (int step = 0; step < n - 1; ++step) {
      const int k = backward ? n - 1 - step : step;
      const T entry = across ? stored[k * n + i] : stored[i * n + k];
      const T known = team.broadcast(unit_diagonal ? value : diagonal.divide(value), k);
      if (backward ? i < k : i > k)
        value = multiply_add(across && !kIsLu ? -conj(entry) : -entry, known, value);
    }
    if (!unit_diagonal) value = diagonal.divide(value);
  };
  substitute(false, kForm != Form::kLu, kForm == Form::kLu);
  substitute(true, kForm == Form::kTransposedLu, kForm == Form::kTransposedLu);
  value = scale.out(value, kForm == Form::kLu ? own_shifts.column : row_shift);

  FinitenessProbe<T> probe;
  probe.see(value);
  if (team.ballot(probe.tripped()) && status == kOk) status = kNotFinite;
  const bool exists = item < items && team.lane() < n;
  T& x = sides.x.row(member, kForm == Form::kTransposedLu ? place : i)[column];
  if (exists) x = status == kOk ? value : not_a_number<T>();
  if (kIsLu && __builtin_expect(simt::ballot(own_shifts.column != 0) != 0, false)) {
    const Status refined = refine_if_needed(
        Lines<1>{team, n}, StoredMember<T>{factors, member},
        solved_column(factors.a, sides, kForm, member, column, item < items && status == kOk));
    if (refined != kOk) status = refined;
    if (refined != kOk && exists) x = not_a_number<T>();
  }
  if (exists && i == 0) report_column(sides, member, column, status);
}

template <typename T, typename Kernel, typename... Args>
void launch_factorization(simt::Stream stream, Kernel kernel, Stack<const T> a, Args... args) {
  const int lane_bits = bits_for(a.rows);
  const int bytes = kFlatBlockThreads * ((1 << lane_bits) + 1) * sizeof(T);
  simt::launch(kernel,
               {ceil_div(a.count << lane_bits, kFlatBlockThreads), kFlatBlockThreads, bytes},
               stream, a, args..., lane_bits);
}

}  // namespace

template <typename T>
void factor_by_teams(simt::Stream stream, Stack<const T> a, Triangle triangle,
                     CholeskyFactors<T> factors) {
  launch_factorization(stream, cholesky_kernel<T>, a, triangle, factors);
}

template <typename T>
void factor_by_teams(simt::Stream stream, Stack<const T> a, LuFactors<T> factors,
                     Real<T>* lengths) {
  launch_factorization(stream, lu_kernel<T>, a, factors, lengths);
}

template <typename T>
void solve_by_teams(simt::Stream stream, LuFactors<T> factors, Form form, Sides<T> sides) {
  const int lane_bits = bits_for(sides.x.rows);
  const auto kernel = form == Form::kCholesky ? solve_kernel<T, Form::kCholesky>
                      : form == Form::kLu     ? solve_kernel<T, Form::kLu>
                                              : solve_kernel<T, Form::kTransposedLu>;
  const auto launch = [&] {
    launch_threads(kernel, sides.x.count * sides.x.columns << lane_bits, stream, factors, sides,
                   lane_bits);
  };
  launch_by_columns(stream, sides, launch);
}

#define INSTANTIATE(T)                                                                       \
  template void factor_by_teams(simt::Stream, Stack<const T>, Triangle, CholeskyFactors<T>); \
  template void factor_by_teams(simt::Stream, Stack<const T>, LuFactors<T>, Real<T>*);       \
  template void solve_by_teams(simt::Stream, LuFactors<T>, Form, Sides<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
