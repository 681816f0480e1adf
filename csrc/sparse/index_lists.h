// Searches in the ascending lists of a pattern.
#pragma once

#include "device/arithmetic.h"

namespace jaxsolve {

struct IndexList {
  const int32_t* indices;
  int64_t begin, end;

  // The first place whose index is at least `wanted`, or `end`.
  JAXSOLVE_INLINE int64_t lower_bound(int64_t wanted) const {
    int64_t low = begin, high = end;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      if (indices[middle] < wanted) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

// Calls `visit(place in first, place in second)` for each index that both hold. It walks the
// shorter list and searches the longer, so that one dense row does not make the work quadratic.
template <typename Visit>
JAXSOLVE_INLINE void for_each_common(IndexList first, IndexList second, Visit visit) {
  const bool walks_first = first.end - first.begin <= second.end - second.begin;
  const IndexList walked = walks_first ? first : second;
  IndexList searched = walks_first ? second : first;
  for (int64_t place = walked.begin; place < walked.end; ++place) {
    const int32_t index = walked.indices[place];
    const int64_t found = searched.begin = searched.lower_bound(index);
    if (found == searched.end) return;
    if (searched.indices[found] != index) continue;
    visit(walks_first ? place : found, walks_first ? found : place);
  }
}

}  // namespace jaxsolve
