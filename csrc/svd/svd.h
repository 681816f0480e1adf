// Singular value decompositions. Arrays are contiguous and row-major, and none is empty.
#pragma once

#include "device/scalar.h"
#include "device/simt.h"
#include "device/stack.h"
#include "device/status.h"
#include "device/workspace.h"

namespace jaxsolve {

// A = U diag(values) V^H, for m x n matrices with m >= n. A member that fails gets NaN outputs.
template <typename T>
struct SvdProblems {
  Stack<const T> a;
  Real<T>* values;  // n for each, descending
  Status* status;
  Stack<T> vh;  // or null
  Stack<T> u;   // with n or m columns; or null, as it must be without `vh`

  SvdProblems members(int64_t first, int64_t count) const {
    const auto of = [&](auto all) { return all.data ? all.members(first, count) : all; };
    return {of(a), values + first * a.columns, status + first, of(vh), of(u)};
  }
};

// small.cu: from input to answer without workspace.
template <typename T>
void small_svd(simt::Stream stream, const SvdProblems<T>& problems);

// How the work on one matrix is divided. Every plan is correct; `plan_svd` finds a fast one.
struct SvdPlan {
  int blocks;                            // that share a matrix
  int resident_blocks;                   // how many the device can run at once, at least
  int threads;                           // of a block: a power of two, from 32 to 512
  int row_lanes;                         // that share a row: a power of two, up to 32
  int rows_on_chip;                      // how many of its rows a block keeps in shared memory
  int reflector_block, bisection_lanes;  // as for eigh
  int64_t workspace_bytes;  // the batch is taken in pieces that need no more, or one at a time
};

// The workspace is as large as so many `copies` of the batch. QR takes up to one more.
template <typename T>
SvdPlan plan_svd(int64_t batch, int n, int copies, simt::Device device);

// For square matrices of order 33 or more.
template <typename T>
void large_svd(simt::Stream stream, const Workspace& workspace, const SvdProblems<T>& problems,
               const SvdPlan& plan);

// echelon.cu: the operands and results of `echelon_form` in jaxsolve/dense/svd/_elimination.py.
template <typename T>
struct Eliminations {
  Stack<const T> a;
  const int32_t* shifts;
  const Real<T>* noise;
  Stack<T> basis;
  int32_t* order;
};

template <typename T>
void echelon_form(simt::Stream stream, const Workspace& workspace, const Eliminations<T>& job);

}  // namespace jaxsolve
