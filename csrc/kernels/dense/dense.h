// The kernels of Cholesky, LU and QR factorisation, and of solving with them. No operand is empty.
#pragma once

#include "common/workspace.h"
#include "kernels/dense/stack.h"
#include "kernels/eigenproblems.h"

namespace jaxsolve {

// A panel lives in registers. One block holds `kPanelRows` of its rows, and up to `kMaxPeers`
// blocks share it. jaxsolve/dense/_limits.py holds the same values.
template <typename T>
inline constexpr int kPanelWidth = sizeof(T) <= 8 ? 32 : 16;
template <typename T>
inline constexpr int kPanelRows = sizeof(T) == 4 ? 1024 : 512;
inline constexpr int kMaxPeers = 32;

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

// LAPACK's packed reflectors and R. Row k of `overlaps` holds v_k^H v_j for the reflectors j of
// k's panel, but tau_k for j = k.
template <typename T>
struct QrFactors {
  Stack<T> packed, overlaps;
};

// Each matrix serves `problems` equal groups of columns, which succeed or fail separately.
template <typename T>
struct Sides {
  Stack<const T> b;
  Stack<T> x;
  Status* status;
  int problems;
};

template <typename T>
struct Triangular {
  Stack<const T> matrices;
  bool upper;  // the triangle that is stored
  Reading reading;
  bool unit_diagonal;

  constexpr bool runs_backward() const { return upper == (reading == Reading::kPlain); }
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

// The factorisations below do not test their factors. Those of LU also write the `lengths` of the
// scaled matrix's columns, which that test needs.

// by_teams.cu: up to a warp's lanes take a matrix.

inline constexpr int kMaxTeamOrder = 16;

template <typename T>
void factor_by_teams(simt::Stream stream, Stack<const T> a, Triangle triangle,
                     CholeskyFactors<T> factors);
template <typename T>
void factor_by_teams(simt::Stream stream, Stack<const T> a, LuFactors<T> factors, Real<T>* lengths);

template <typename T>
void solve_by_teams(simt::Stream stream, LuFactors<T> factors, Form form, Sides<T> sides);

// on_chip.cu: a block takes a matrix, in shared memory.

template <typename T>
bool fits_on_chip(int n, int64_t batch);

template <typename T>
void posv_on_chip(simt::Stream stream, Stack<const T> a, Triangle triangle, Checks checks,
                  Sides<T> sides);
template <typename T>
void gesv_on_chip(simt::Stream stream, Stack<const T> a, Checks checks, Sides<T> sides);

// With `earlier_pivots`, `a` is a later diagonal block of a matrix whose status is already set.
template <typename T>
void factor_on_chip(simt::Stream stream, Stack<const T> a, Triangle triangle,
                    CholeskyFactors<T> factors, int earlier_pivots = -1);
template <typename T>
void factor_on_chip(simt::Stream stream, Stack<const T> a, LuFactors<T> factors, Real<T>* lengths);

template <typename T>
void solve_on_chip(simt::Stream stream, LuFactors<T> factors, Form form, Sides<T> sides);

// As `check_and_solve`.
template <typename T>
void check_on_chip(simt::Stream stream, LuFactors<T> factors, const Real<T>* lengths, Checks checks,
                   Status* verdicts, Sides<T> sides);

// triangular.cu: x <- T^-1 x.

inline constexpr int kMaxLeafOrder = 64;
inline constexpr int kChainColumns = 4;

// A thread takes a column.
template <typename T>
void substitute_leaf(simt::Stream stream, Triangular<T> triangular, Stack<T> x);

// Reads the triangle once for each `kChainColumns` columns, at any order. With `only`, it
// leaves the other members alone.
template <typename T>
void substitute_chain(simt::Stream stream, const Workspace& workspace, Triangular<T> triangular,
                      Stack<T> x, const bool* only = nullptr);

// checked_solve.cu: tests stored factors, and either writes `verdicts`, which include the factors'
// statuses, or solves for `sides`. For Cholesky's, the lengths are the roots of the diagonal of A.

template <typename T>
void check_and_solve(simt::Stream stream, const Workspace& workspace, LuFactors<T> factors,
                     const Real<T>* lengths, Checks checks, Status* verdicts, Sides<T> sides = {});

// null_vector.cu: tells the singular members from the others that are not positive definite.

template <typename T>
void find_singular(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                   Triangle triangle, CholeskyFactors<T> factors, bool* is_singular);

// streamed.cu: for up to `kChainColumns` columns.

inline constexpr int kMaxStreamedOrder = 256;

template <typename T>
void solve_streamed(simt::Stream stream, LuFactors<T> factors, Form form, Sides<T> sides);

// *_preparation.cu: the copies that the blocked factorisations overwrite, and their first statuses.

template <typename T>
void prepare(simt::Stream stream, const Workspace& workspace, Stack<const T> a, Triangle triangle,
             CholeskyFactors<T> factors);
template <typename T>
void prepare(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
             LuFactors<T> factors, Real<T>* lengths);

// Where the blocks that share a panel leave messages. One serves a whole factorisation.
class PostOffice {
 public:
  static constexpr int kMessagesPerBlock = 128;

  explicit PostOffice(const Workspace& workspace) : workspace_(workspace) {}

  simt::Message* boxes(simt::Stream stream) {
    if (boxes_ == nullptr) {
      const size_t count = simt::current_device().multiprocessors * kMessagesPerBlock;
      boxes_ = workspace_.take<simt::Message>(count);
      simt::fill_bytes(stream, boxes_, 0, count * sizeof(simt::Message));
    }
    return boxes_;
  }

  // Returns the number of rounds that were taken before.
  unsigned take_rounds(unsigned count) { return std::exchange(rounds_, rounds_ + count); }

 private:
  const Workspace& workspace_;
  simt::Message* boxes_ = nullptr;
  unsigned rounds_ = 0;
};

// lu_steps.cu

// How a panel permuted its rows, counted from its top.
template <int kWidth>
struct RowMoves {
  int sources[kWidth];       // of the rows that are now on top
  int destinations[kWidth];  // of those that were
};

// Factors the panel at column `first`, then moves the other columns' rows, and finds the panel's
// rows of U. Those still lack the updates from the columns [`begin`, `first`).
template <typename T>
void eliminate_panel(simt::Stream stream, PostOffice& post, LuFactors<T> factors,
                     RowMoves<kPanelWidth<T>>* moves, int begin, int first);

// qr_steps.cu

template <typename T>
void reduce_panel(simt::Stream stream, PostOffice& post, QrFactors<T> panel);

// One step of x <- H x or H^H x, for a panel's product H = I - V T V^H. `weights` comes as the part
// of V^H x from the rows below the panel's triangle, and leaves as T V^H x or T^H V^H x. The
// triangle's rows of x are finished.
template <typename T>
void reflect_top(simt::Stream stream, QrFactors<T> panel, bool adjoint, Stack<T> weights,
                 Stack<T> x);

// x <- Q x or Q^H x. A block takes a column.
template <typename T>
void reflect_columns(simt::Stream stream, QrFactors<T> factors, bool adjoint, Stack<T> x);

// rank.cu: `r` is from `a` with its columns times `scales`, and fits on the chip.

template <typename T>
void judge_rank(simt::Stream stream, Stack<const T> a, const Real<T>* scales, Stack<const T> r,
                double tolerance, Status* status);

// small_gels.cu

// Parts of the system [[I, A], [A^H, 0]] [r; x] = [f; g]. jaxsolve/dense/_qr.py holds the same
// values.
enum class Fit : int32_t {
  kLeastSquares,  // f -> x
  kLeastNorm,     // g -> r
  kAugmented,     // [f; g] -> [r; x], for A with its columns scaled to unit size
};

// For one panel in one block, and one problem a matrix. A negative tolerance skips the rank test.
// The augmented fit also writes the scales of the columns.
template <typename T>
void small_gels(simt::Stream stream, Stack<const T> a, Fit fit, double rank_tolerance,
                Sides<T> sides, Real<T>* scales);

// gradients.cu

// Sets each column of a failed member's x to zero if that of b is zero, and otherwise to NaN.
template <typename T>
void settle_failures(simt::Stream stream, const bool* failed, Stack<const T> b, Stack<T> x);

inline constexpr int kMaxGradientOrder = 32, kMaxGradientColumns = 64;

// Writes -y x^T, or its Hermitian part. An x that starts with NaN counts as zero.
template <typename T>
void matrix_gradient(simt::Stream stream, Stack<const T> x, Stack<const T> y, bool is_hermitian,
                     Stack<T> gradient);

}  // namespace jaxsolve
