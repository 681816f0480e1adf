// One member's LU factors in global memory, as lu_refinement.h reads them.
#pragma once

#include "device/block_totals.h"
#include "systems/lu_refinement.h"
#include "systems/systems.h"

namespace jaxsolve {

template <typename T>
struct StoredMember {
  const SquareFactors<T>& factors;
  int64_t member;

  JAXSOLVE_INLINE T at(int i, int j) const { return factors.triangles.row(member, i)[j]; }
  JAXSOLVE_INLINE int source(int i) const { return source_row(factors, member, i); }
  JAXSOLVE_INLINE int row_shift(int i) const { return shifts(i).row; }
  JAXSOLVE_INLINE int column_shift(int j) const { return shifts(j).column; }

  // A barrier for the block, whose threads share the lines.
  JAXSOLVE_INLINE bool has_shifts() const {
    bool is_shifted = false;
    for_each_in_block(factors.is_lu() ? factors.triangles.rows : 0, [&](int i) {
      const LineShifts of_line = shifts(i);
      is_shifted |= of_line.row != 0 || of_line.column != 0;
    });
    return simt::sync_block_any(is_shifted);
  }

 private:
  JAXSOLVE_INLINE LineShifts shifts(int i) const {
    return factors.shifts[member * factors.triangles.rows + i];
  }
};

template <typename T>
JAXSOLVE_INLINE SolvedColumn<T> solved_column(const T* matrices, const Sides<T>& sides, Form form,
                                              int64_t member, int column, bool is_wanted = true) {
  return {matrices + member * sides.x.rows * sides.x.rows,
          sides.b.data == nullptr ? nullptr : sides.b.row(member, 0) + column,
          sides.x.row(member, 0) + column,
          sides.x.columns,
          form == Form::kTransposedLu,
          is_wanted,
          column};
}

}  // namespace jaxsolve
