// Factorisations and solves of any size, on cuSOLVER and cuBLAS. All work in place, with LAPACK's
// conventions, on operands that are not empty. Each chooses between the batched routine and a
// loop of single calls at the sizes where the two take the same time on an H100.
#pragma once

#include "solvers/matrices.h"

namespace jaxsolve {

// Factors the lower triangle. A failed member gets its pivot in `info` and NaN on its diagonal.
template <typename T>
void potrf(Context& context, Matrices<T> a, int* info);
template <typename T>
void potrs(Context& context, Matrices<T> lower, Matrices<T> b);

// A zero pivot shows on the diagonal of U.
template <typename T>
void getrf(Context& context, Matrices<T> a, int* pivots);
template <typename T>
void getrs(Context& context, Matrices<T> lu, const int* pivots, Matrices<T> b, bool transpose);

// For rows >= columns.
template <typename T>
void geqrf(Context& context, Matrices<T> a, T* tau);
template <typename T>
void ormqr(Context& context, Matrices<T> qr, T* tau, Matrices<T> b, bool adjoint);

template <typename T>
void trsm(Context& context, Matrices<T> triangle, cublasFillMode_t fill, Matrices<T> b,
          bool adjoint);

// Reads the lower triangle. A member that does not converge gets a NaN eigenvalue.
template <typename T>
void syevd(Context& context, Matrices<T> a, Real<T>* values, bool vectors);

}  // namespace jaxsolve
