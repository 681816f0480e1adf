// What a block of the bidiagonal reduction keeps in shared memory.
#pragma once

#include "device/lane_group.h"
#include "device/shared_layout.h"
#include "svd/svd.h"

namespace jaxsolve {

inline constexpr int kMaxReducerThreads = 512;

// Rows are dealt to a matrix's blocks in turn, and are padded to whole chunks.
struct RowShare {
  int chunks, most_rows;
  int column_threads, row_groups;  // the grid in which a block sums down the columns

  constexpr RowShare(int n, int chunk_size, const SvdPlan& plan)
      : chunks(ceil_div(n, chunk_size)),
        most_rows(ceil_div(n, plan.blocks)),
        column_threads(std::min(1 << bits_for(chunks), plan.threads)),
        row_groups(plan.threads / column_threads) {}
};

// The x and c of a row, as bidiagonalizer.h names them.
template <typename T>
struct alignas(sizeof(T) < 16 ? 2 * sizeof(T) : 16) RowFactors {
  T x, c;
};

// Of the reflector from the right.
template <typename T>
struct ReducerScalars {
  T head, phase;
  Real<T> scale, warp_sums[kMaxReducerThreads / kWarpSize];
};

template <typename T>
struct ReducerStorage {
  Chunk<T>*w, *other_w, *y, *column_sums, *rows;
  RowFactors<T>* factors;
  ReducerScalars<T>* scalars;

  constexpr ReducerStorage(SharedLayout& layout, RowShare share, int rows_on_chip)
      : w(layout.take<Chunk<T>>(share.chunks)),
        other_w(layout.take<Chunk<T>>(share.chunks)),
        y(layout.take<Chunk<T>>(share.chunks)),
        column_sums(layout.take<Chunk<T>>(share.row_groups * share.chunks)),
        rows(layout.take<Chunk<T>>(rows_on_chip * share.chunks)),
        factors(layout.take<RowFactors<T>>(share.most_rows)),
        scalars(layout.take<ReducerScalars<T>>(1)) {}
};

}  // namespace jaxsolve
