// Solves with the stored factors of matrices so small that a block for each would mostly idle.
#include "systems/failures.h"
#include "systems/stored_lu.h"

namespace jaxsolve {
namespace {

template <typename T>
JAXSOLVE_APART void refine_by_team(SquareFactors<T> factors, Sides<T> sides, Form form,
                                   LaneGroup team, int64_t member, int column, bool is_solved) {
  const Status status =
      refine_if_needed(Lines<1>{team, sides.x.rows}, StoredMember<T>{factors, member},
                       solved_column(factors.a, sides, form, member, column, is_solved));
  if (status == kOk || team.lane() > 0) return;
  spoil_column(sides.x, member, column);
  report_column(sides, member, column, status);
}

// So that the rare refinement does not set the number of registers.
template <typename T>
constexpr int kBlocks = sizeof(Real<T>) == 4 ? 16
                        : sizeof(T) == 8     ? 12
                                             : 9;

// A team takes a column, with a lane for each row.
template <typename T, Form kForm>
__global__ void __launch_bounds__(kFlatBlockThreads, kForm == Form::kCholesky ? 0 : kBlocks<T>)
    solve_kernel(SquareFactors<T> factors, Sides<T> sides, int lane_bits) {
  const LaneGroup team = {1 << lane_bits};
  const int n = sides.x.rows, columns = sides.x.columns, i = std::min(team.lane(), n - 1);
  const int64_t item = thread_in_grid() >> lane_bits, items = sides.x.count * columns;
  const int64_t member = quotient(std::min(item, items - 1), columns);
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
  const bool has_shifts = own_shifts.row != 0 || own_shifts.column != 0;
  const bool is_plain =
      simt::ballot(has_shifts || !SideScale<T>(SideScale<T>::level(value)).is_one()) == 0;
  SideScale<T> scale(0);
  if (!is_plain) {
    scale = SideScale<T>(team.reduce(float(SideScale<T>::level(value, shift)), Larger()));
    value = scale.in(value, shift);
  }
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
  if (!is_plain) value = scale.out(value, kForm == Form::kLu ? own_shifts.column : row_shift);

  FinitenessProbe<T> probe;
  probe.see(value);
  if (team.ballot(probe.tripped()) && status == kOk) status = kNotFinite;
  if (item < items && team.lane() < n) {
    sides.x.row(member, kForm == Form::kTransposedLu ? place : i)[column] =
        status == kOk ? value : not_a_number<T>();
    if (i == 0) report_column(sides, member, column, status);
  }
  if (!kIsLu) return;
  GradingProbe<T> grading;
  if (team.lane() < n) grading.see(value);
  const auto may_need_it = [&](int level) {
    const unsigned tiny = team.ballot(grading.count_below(grading.tiny_beside(level)) > 0);
    return simt::ballot(has_shifts || (tiny & (tiny - 1)) != 0) != 0;
  };
  // The warp's level is no lower than the team's, and takes one instruction.
  if (__builtin_expect(!may_need_it(simt::warp_max(grading.level())), true)) return;
  if (may_need_it(team.reduce(grading.level(), [](int a, int b) { return std::max(a, b); }))) {
    refine_by_team(factors, sides, kForm, team, member, column, item < items && status == kOk);
  }
}

}  // namespace

template <typename T>
void solve_by_teams(simt::Stream stream, SquareFactors<T> factors, Form form, Sides<T> sides) {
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

#define INSTANTIATE(T) template void solve_by_teams(simt::Stream, SquareFactors<T>, Form, Sides<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
