// Factors, right-hand sides, and the solves that Cholesky and LU share. No operand is empty.
#pragma once

#include "device/scalar.h"
#include "device/status.h"
#include "triangular/triangular.h"

namespace jaxsolve {

// A = U^H U, with U in the upper triangle.
template <typename T>
struct CholeskyFactors {
  Stack<T> triangles;
  Status* status;
};

// The exponents of two that scale row i and column i.
struct alignas(4) LineShifts {
  int16_t row, column;
};

// With S the scaled matrix, S[order] = L U, where L has a unit diagonal.
template <typename T>
struct LuFactors {
  Stack<T> triangles;
  int* order;
  LineShifts* shifts;
  Status* status;
  const T* a = nullptr;  // the matrices themselves, for a solve to refine against
};

// Entry i of the order, within bounds whatever the caller has put in the array.
template <typename T>
constexpr int source_row(const LuFactors<T>& factors, int64_t member, int i) {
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
  const T* b;      // (batch, problems, n, columns)
  T* x;            // as b
  Status* status;  // (batch, problems), or null
  int64_t batch, problems, columns;
  int n;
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
// For the first, the factors come without `order` and `shifts`.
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
void solve_by_teams(simt::Stream stream, LuFactors<T> factors, Form form, Sides<T> sides);

// on_chip.cu: a block takes a matrix, in shared memory.

template <typename T>
bool fits_on_chip(int n, int64_t batch);

template <typename T>
void solve_on_chip(simt::Stream stream, LuFactors<T> factors, Form form, Sides<T> sides);

// As `check_and_solve`.
template <typename T>
void check_on_chip(simt::Stream stream, LuFactors<T> factors, const Real<T>* lengths, Checks checks,
                   Status* verdicts, Sides<T> sides);

// checked_solve.cu: tests stored factors, and either writes `verdicts`, which include the factors'
// statuses, or solves for `sides`. For Cholesky's, the lengths are the roots of the diagonal of A.

template <typename T>
void check_and_solve(simt::Stream stream, const Workspace& workspace, LuFactors<T> factors,
                     const Real<T>* lengths, Checks checks, Status* verdicts, Sides<T> sides = {});

// streamed.cu: for up to `kChainColumns` columns.

template <typename T>
void solve_streamed(simt::Stream stream, LuFactors<T> factors, Form form, Sides<T> sides);

// driver.cc

// With factors that fit on the chip, or for few columns.
template <typename T>
void solve_factored(simt::Stream stream, LuFactors<T> factors, Form form, Sides<T> sides);

// gradients.cu

// Sets each column of a failed member's x to zero if that of b is zero, and otherwise to NaN.
template <typename T>
void settle_failures(simt::Stream stream, const bool* failed, Stack<const T> b, Stack<T> x);

// Writes -y x^T, or its Hermitian part. An x that starts with NaN counts as zero.
template <typename T>
void matrix_gradient(simt::Stream stream, Stack<const T> x, Stack<const T> y, bool is_hermitian,
                     Stack<T> gradient);

}  // namespace jaxsolve
