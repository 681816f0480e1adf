// Factors, right-hand sides, and the solves that Cholesky and LU share. No operand is empty.
#pragma once

#include "device/scalar.h"
#include "device/status.h"
#include "triangular/triangular.h"

namespace jaxsolve {

// The exponents of two that scale row i and column i.
struct alignas(4) LineShifts {
  int16_t row, column;
};

// Cholesky's are A = U^H U, with U in the upper triangle. LU's are S[order] = L U, where S is the
// scaled matrix and L has a unit diagonal.
template <typename T>
struct SquareFactors {
  Stack<T> triangles;
  Status* status;

  // LU's alone.
  int* order = nullptr;
  LineShifts* shifts = nullptr;
  const T* a = nullptr;   // the matrices themselves, for a solve to refine against
  int* pivots = nullptr;  // LAPACK's, if they are wanted

  constexpr bool is_lu() const { return order != nullptr; }

  constexpr SquareFactors members(int64_t first, int64_t count) const {
    const int64_t n = triangles.rows;
    const auto from = [&](auto* array, int64_t size) {
      return array ? array + first * size : array;
    };
    return {triangles.members(first, count),
            status + first,
            from(order, n),
            from(shifts, n),
            from(a, n * n),
            from(pivots, n)};
  }
};

// Entry i of the order, within bounds whatever the caller has put in the array.
template <typename T>
constexpr int source_row(const SquareFactors<T>& factors, int64_t member, int i) {
  const unsigned n = factors.triangles.rows, row = factors.order[member * n + i];
  return row < n ? row : n - 1;
}

// Each matrix serves `problems` equal groups of columns, which succeed or fail separately.
template <typename T>
struct Sides {
  Stack<const T> b;
  Stack<T> x;
  Status* status;
  int problems;
};

// How a panel permuted its rows, counted from its top.
template <int kWidth>
struct RowMoves {
  int sources[kWidth];       // of the rows that are now on top
  int destinations[kWidth];  // of those that were
};

// For the small kernels: contiguous arrays. Each matrix serves `problems` blocks of right-hand
// sides, which succeed or fail separately.
template <typename T>
struct SmallSystems {
  const T* a;      // (batch, n, n)
  const T* b;      // (batch, problems, n, columns), or null for the identity
  T* x;            // as b
  Status* status;  // (batch, problems), or null
  int64_t batch, problems, columns;
  int n;

  constexpr Stack<const T> matrices() const { return {a, batch, n, n}; }
  // Fewer columns are sooner solved one at a time.
  constexpr bool is_wide() const {
    return n <= limits::kSmallWideOrder && columns >= 3 + n / 8 && columns * sizeof(T) >> 32 == 0;
  }
};

// One team's matrix. A team past the end of the batch has zeros on the chip, and the last matrix
// here.
template <typename T>
struct SmallMember {
  const T* a;
  int n;
  bool exists;
};

// The two triangles that a solve goes through: Cholesky's, those of LU, or those of LU transposed.
enum class Form { kCholesky, kLu, kTransposedLu };

// The shift of entry i of a right-hand side, before its rows are permuted, or that of x after.
constexpr int shift_in(Form form, LineShifts of_line) {
  return form == Form::kLu ? of_line.row : of_line.column;
}
constexpr int shift_out(Form form, LineShifts of_line) {
  return form == Form::kLu ? of_line.column : of_line.row;
}

// by_teams.cu: up to a warp's lanes take a matrix.

template <typename T>
void solve_by_teams(simt::Stream stream, SquareFactors<T> factors, Form form, Sides<T> sides);

// on_chip.cu: a block takes a matrix, in shared memory.

template <typename T>
bool fits_on_chip(int n, int64_t batch);

template <typename T>
void solve_on_chip(simt::Stream stream, SquareFactors<T> factors, Form form, Sides<T> sides);

// As `check_and_solve`.
template <typename T>
void check_on_chip(simt::Stream stream, SquareFactors<T> factors, const Real<T>* lengths,
                   Checks checks, Status* verdicts, Sides<T> sides);

// checked_solve.cu: tests stored factors, and either writes `verdicts`, which include the factors'
// statuses, or solves for `sides`. For Cholesky's, the lengths are the roots of the diagonal of A.

template <typename T>
void check_and_solve(simt::Stream stream, const Workspace& workspace, SquareFactors<T> factors,
                     const Real<T>* lengths, Checks checks, Status* verdicts, Sides<T> sides = {});

// sides.cu: the first and last steps of a blocked solve.

template <typename T>
struct SideWork {
  SquareFactors<T> factors;
  Form form;
  Sides<T> sides;  // for `finish_sides`, a null b is the identity
  Stack<T> work;  // the scaled columns in the order of the factors, and any spare ones; or x itself
  Stack<T> unknowns, residuals;  // for LU's refinement
  int* excesses;                 // the exponent of two that was taken out of each column

  static SideWork in(const Workspace& workspace, SquareFactors<T> factors, Form form,
                     Sides<T> sides, int spare_columns = 0) {
    const int64_t batch = factors.triangles.count;
    const int n = factors.triangles.rows, columns = sides.x.columns;
    const auto take = [&](int width) {
      return Stack<T>{workspace.take<T>(batch * n * width), batch, n, width};
    };
    const Stack<T> unknowns = take(columns + spare_columns);
    const bool is_in_place = form != Form::kTransposedLu && spare_columns == 0;
    return {factors,
            form,
            sides,
            is_in_place ? sides.x : unknowns,
            unknowns,
            take(form == Form::kCholesky ? 0 : columns),
            workspace.take<int>(batch * columns)};
  }
};

template <typename T>
void start_sides(simt::Stream stream, const SideWork<T>& job);

template <typename T>
void finish_sides(simt::Stream stream, const SideWork<T>& job);

// small_triangle.cu and triangle.cu: checked solves with the caller's triangles.

template <typename T>
void solve_small_triangle(simt::Stream stream, const SmallSystems<T>& systems, Triangular<T> form);

template <typename T>
void solve_triangle(simt::Stream stream, const Workspace& workspace, Triangular<T> triangular,
                    Sides<T> sides);

// streamed.cu: for up to `kChainColumns` columns.

template <typename T>
void solve_streamed(simt::Stream stream, SquareFactors<T> factors, Form form, Sides<T> sides);

// driver.cc

// With factors that fit on the chip, or for few columns.
template <typename T>
void solve_factored(simt::Stream stream, SquareFactors<T> factors, Form form, Sides<T> sides);

// With LU's factors of any size.
template <typename T>
void solve_blocked(simt::Stream stream, const Workspace& workspace, SquareFactors<T> factors,
                   Form form, Sides<T> sides);

// failures.cu

// Fills the members that have failed with NaN.
template <typename T>
void spoil_members(simt::Stream stream, Stack<T> x, const Status* status);

// gradients.cu

// Sets each column of a failed member's x to zero if that of b is zero, and otherwise to NaN.
template <typename T>
void settle_failures(simt::Stream stream, const bool* failed, Stack<const T> b, Stack<T> x);

// Writes -y x^T, or its Hermitian part. An x that starts with NaN counts as zero.
template <typename T>
void matrix_gradient(simt::Stream stream, Stack<const T> x, Stack<const T> y, bool is_hermitian,
                     Stack<T> gradient);

}  // namespace jaxsolve
