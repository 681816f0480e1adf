// QR factorisation and least squares. No operand is empty.
#pragma once

#include "device/post_office.h"
#include "systems/systems.h"

namespace jaxsolve {

// LAPACK's packed reflectors and R. Row k of `overlaps` holds v_k^H v_j for the reflectors j of
// k's panel, but tau_k for j = k.
template <typename T>
struct QrFactors {
  Stack<T> packed, overlaps;

  constexpr QrFactors members(int64_t first, int64_t count) const {
    return {packed.members(first, count), overlaps.members(first, count)};
  }

  constexpr T tau(int64_t member, int k) const {
    return overlaps.row(member, k)[unsigned(k) % kPanelWidth<T>];
  }
};

// tall_panel.cu: for scalars of up to 8 bytes.

struct Peers;

template <typename T>
void reduce_tall_panel(simt::Stream stream, QrFactors<T> panel, int rows_per_block, Peers peers);

// steps.cu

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

// blocks.cu: V with its ones and zeros, and what turns V^H V into the block's triangle.

template <typename T>
void unpack_reflectors(simt::Stream stream, QrFactors<T> block, Stack<T> v);

template <typename T>
void write_inverse_taus(simt::Stream stream, QrFactors<T> block, Stack<T> overlaps);

// rank.cu: `r` is from `a` with its columns times `scales`.

template <typename T>
void judge_rank(simt::Stream stream, Stack<const T> a, const Real<T>* scales, Stack<const T> r,
                double tolerance, Status* status);

// small.cu

// Parts of the system [[I, A], [A^H, 0]] [r; x] = [f; g]. jaxsolve/dense/qr/_stored.py holds the
// same values.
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

// stored_fit.cu

// `factors` are those of `a` with its columns times `scales`. Only members that are OK are read.
template <typename T>
struct StoredQr {
  Stack<const T> a;
  const Real<T>* scales;
  QrFactors<T> factors;
  const Status* status;
};

template <typename T>
void stored_gels(simt::Stream stream, StoredQr<T> qr, Fit fit, Sides<T> sides);

// small_factors.cu: LAPACK's Q and R, of any of its shapes. Q may be null.

template <typename T>
void small_qr(simt::Stream stream, Stack<const T> a, Stack<T> q, Stack<T> r, Status* status);

// finished.cu: the same for any size; LAPACK's packed form; and the overlaps that go with that.

template <typename T>
void finished_qr(simt::Stream stream, const Workspace& workspace, Stack<const T> a, Stack<T> q,
                 Stack<T> r, Status* status);

template <typename T>
void packed_qr(simt::Stream stream, const Workspace& workspace, Stack<const T> a, Stack<T> packed,
               T* taus);

template <typename T>
void find_overlaps(simt::Stream stream, Stack<const T> packed, const T* taus, Stack<T> overlaps);

// driver.cc

// In place, for columns of about unit size and no more of them than rows.
template <typename T>
void factor_qr(simt::Stream stream, const Workspace& workspace, QrFactors<T> factors);

// x <- Q x or Q^H x. Q x takes less work if x `is_upper`: zero below its diagonal, and at least as
// wide as the factors.
template <typename T>
void apply_q(simt::Stream stream, const Workspace& workspace, QrFactors<T> factors, bool adjoint,
             Stack<T> x, bool is_upper = false);

}  // namespace jaxsolve
