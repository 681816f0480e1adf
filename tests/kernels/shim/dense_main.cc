// Runs one routine of the linear solvers on the host, from raw arrays on standard
// input to standard output. The arrays are those of the FFI target with the same name.
//
//   dense ROUTINE DTYPE REVERSE BATCH M N COLUMNS PROBLEMS OPTION...
#include <deque>
#include <string>

#include "arrays.h"
#include "cholesky/cholesky.h"
#include "lu/lu.h"
#include "qr/qr.h"

namespace jaxsolve {
namespace {

template <typename T>
class Call {
 public:
  explicit Call(const std::vector<int64_t>& numbers)
      : batch_(numbers.at(1)),
        m_(numbers.at(2)),
        n_(numbers.at(3)),
        columns_(numbers.at(4)),
        problems_(numbers.at(5)),
        options_(numbers.begin() + 6, numbers.end()) {}

  // Braces evaluate in order, which is that of the arrays.
  void run(const std::string& routine) {
    const Stack<T> a = matrices(routine == "qr" ? kBoth : kIn, m_, n_);
    if (routine == "chip_posv") {
      posv_in_one_launch<T>(nullptr, a, Triangle(option(0)), Checks(option(1)), sides(n_, n_));
    } else if (routine == "chip_gesv") {
      gesv_on_chip<T>(nullptr, a, Checks(option(1)), sides(n_, n_));
    } else if (routine == "cholesky") {
      factor_cholesky<T>(nullptr, workspace_, a, Triangle(option(0)),
                         {matrices(kOut, n_, n_), array<Status>(kOut, 1)});
    } else if (routine == "lu") {
      const SquareFactors<T> factors = lu_factors(kOut, matrices(kOut, n_, n_));
      factor_lu<T>(nullptr, workspace_, a, factors, array<Real<T>>(kOut, n_), /*may_scale=*/true);
    } else if (routine.find("_check") != std::string::npos) {
      const bool solves = routine.find("_solve") != std::string::npos;
      const SquareFactors<T> factors = routine[0] != 'l' ? cholesky_factors(a)
                                       : solves          ? lu_factors_of(a)
                                                         : lu_factors(kIn, a);
      const Real<T>* lengths = array<Real<T>>(kIn, n_);
      Status* verdicts = solves ? nullptr : array<Status>(kOut, 1);
      check_and_solve(nullptr, workspace_, factors, lengths, Checks(option(1)), verdicts,
                      solves ? sides(n_, n_) : Sides<T>{});
    } else if (routine == "cholesky_is_singular") {
      const SquareFactors<T> factors = cholesky_factors(a);
      const Stack<T> given = matrices(kIn, n_, n_);
      find_singular<T>(nullptr, workspace_, given, Triangle(option(0)), factors,
                       array<bool>(kOut, 1));
    } else if (routine == "cholesky_solve") {
      const SquareFactors<T> factors = cholesky_factors(a);
      solve_factored(nullptr, factors, Form::kCholesky, sides(n_, n_));
    } else if (routine == "lu_solve") {
      const SquareFactors<T> factors = lu_factors_of(a);
      solve_factored(nullptr, factors, option(0) ? Form::kTransposedLu : Form::kLu, sides(n_, n_));
    } else if (routine == "lu_blocked_solve") {
      const SquareFactors<T> factors = lu_factors_of(a);
      solve_blocked(nullptr, workspace_, factors, option(0) ? Form::kTransposedLu : Form::kLu,
                    sides(n_, n_));
    } else if (routine == "substitute") {
      substitute<T>(nullptr, workspace_,
                    {a.part(0, 0, n_, n_), option(0) != 0, Reading(option(1)), option(2) != 0},
                    matrices(kBoth, n_, columns_));
    } else if (routine == "qr") {
      factor_qr<T>(nullptr, workspace_, {a, overlaps(kOut)});
    } else if (routine == "apply_q") {
      const QrFactors<T> factors = {a, overlaps(kIn)};
      apply_q(nullptr, workspace_, factors, option(0) != 0, matrices(kBoth, m_, columns_));
    } else if (routine == "rank") {
      const Real<T>* scales = array<Real<T>>(kIn, n_);
      const Stack<T> r = matrices(kIn, m_, n_);
      judge_rank<T>(nullptr, a, scales, r, 16 * Limits<T>::epsilon(), array<Status>(kOut, 1));
    } else if (routine == "small_gels") {
      const Sides<T> fitted = sides(option(1), option(2));
      small_gels<T>(nullptr, a, Fit(option(0)), 16 * Limits<T>::epsilon(), fitted,
                    array<Real<T>>(kOut, n_));
    } else if (routine == "stored_gels") {
      const StoredQr<T> qr = {a,
                              array<Real<T>>(kIn, n_),
                              {matrices(kIn, m_, n_), overlaps(kIn)},
                              array<Status>(kIn, 1)};
      stored_gels(nullptr, qr, Fit(option(0)), sides(option(1), option(2)));
    } else if (routine == "settle_failures") {
      const bool* failed = array<bool>(kIn, 1);
      settle_failures<T>(nullptr, failed, a, matrices(kBoth, m_, n_));
    } else if (routine == "matrix_gradient") {
      const Stack<T> y = matrices(kIn, m_, n_);
      matrix_gradient<T>(nullptr, a, y, option(0) != 0, matrices(kOut, m_, m_));
    } else {
      run_operation(routine, a);
    }
    for (const std::vector<char>* output : outputs_) send(*output);
  }

 private:
  enum Way { kIn, kOut, kBoth };

  // The targets that are a whole public function.
  void run_operation(const std::string& routine, Stack<const T> a) {
    const auto statuses = [&] { return array<Status>(kOut, 1); };
    if (routine == "cholesky_factor") {
      finished_cholesky<T>(nullptr, workspace_, a, {Triangle::kBoth, option(0) != 0}, Checks::kAll,
                           {matrices(kOut, n_, n_), statuses()});
    } else if (routine == "lu_factor") {
      const PackedLu<T> packed = {matrices(kOut, n_, n_), array<int>(kOut, n_),
                                  array<int>(kOut, n_), statuses()};
      pack_lu(nullptr, workspace_, a, Checks::kAll, packed);
      find_exchanges(nullptr, {packed.order, batch_, 1, n_}, array<int>(kOut, n_));
    } else if (routine == "determinant") {
      find_determinants<T>(
          nullptr, workspace_, a,
          {array<T>(kOut, 1), option(0) ? array<Real<T>>(kOut, 1) : nullptr, statuses()});
    } else if (routine == "inverse") {
      const Stack<T> inverses = matrices(kOut, n_, n_);
      invert(nullptr, workspace_, a, Checks::kAll, inverses, statuses());
    } else if (routine == "solve_triangle") {
      const Triangular<T> form = {a, option(0) != 0, Reading(option(1)), option(2) != 0};
      const Sides<T> all = sides(n_, n_);
      if (n_ > limits::kSmallWideOrder) return solve_triangle(nullptr, workspace_, form, all);
      solve_small_triangle<T>(
          nullptr, {a.data, all.b.data, all.x.data, all.status, batch_, 1, columns_, n_}, form);
    } else if (routine == "qr_factors") {
      const Stack<T> q = matrices(kOut, m_, option(0)), r = matrices(kOut, option(0), n_);
      if (std::max(m_, n_) <= limits::kSmallQrSide) return small_qr(nullptr, a, q, r, statuses());
      finished_qr(nullptr, workspace_, a, q, r, statuses());
    } else if (routine == "qr_packed") {
      const Stack<T> packed = matrices(kOut, m_, n_);
      T* taus = array<T>(kOut, n_);
      packed_qr(nullptr, workspace_, a, packed, taus);
      const QrFactors<T> factors = {packed, overlaps(kOut)};
      find_overlaps<T>(nullptr, packed, taus, factors.overlaps);
    } else {
      throw std::invalid_argument("there is no routine " + routine);
    }
  }

  int option(int index) const { return options_.at(index); }

  template <typename U>
  U* array(Way way, int64_t per_member) {
    const int64_t bytes = batch_ * per_member * sizeof(U);
    memory_.push_back(way == kOut ? allocate<char>(bytes) : receive<char>(bytes));
    if (way != kIn) outputs_.push_back(&memory_.back());
    return reinterpret_cast<U*>(memory_.back().data());
  }

  Stack<T> matrices(Way way, int rows, int columns) {
    return {array<T>(way, int64_t{rows} * columns), batch_, rows, columns};
  }

  Stack<T> overlaps(Way way) { return matrices(way, n_, std::min(n_, kPanelWidth<T>)); }

  SquareFactors<T> lu_factors(Way way, Stack<T> triangles) {
    int* order = array<int>(way, n_);
    LineShifts* shifts = array<LineShifts>(way, n_);
    return {triangles, array<Status>(way, 1), order, shifts};
  }

  SquareFactors<T> lu_factors_of(Stack<T> a) {
    SquareFactors<T> factors = lu_factors(kIn, matrices(kIn, n_, n_));
    factors.a = a.data;
    return factors;
  }

  SquareFactors<T> cholesky_factors(Stack<T> upper) { return {upper, array<Status>(kIn, 1)}; }

  Sides<T> sides(int given, int found) {
    return {matrices(kIn, given, columns_), matrices(kOut, found, columns_),
            array<Status>(kOut, problems_), problems_};
  }

  int64_t batch_;
  int m_, n_, columns_, problems_;
  std::vector<int64_t> options_;
  std::deque<std::vector<char>> memory_;
  std::vector<const std::vector<char>*> outputs_;
  Workspace workspace_{
      [this](size_t bytes) { return memory_.emplace_back(allocate<char>(bytes)).data(); }};
};

}  // namespace
}  // namespace jaxsolve

int main(int argc, char** argv) {
  using namespace jaxsolve;
  return run_for_dtype(argc, argv, [](auto zero, const std::string& routine, const auto& numbers) {
    Call<decltype(zero)>(numbers).run(routine);
  });
}
