// Sparse direct solves through a bounded cache of cuDSS's factors, one cache to a device.
//
// A factor is found by its pattern and by comparing every bit of its values. So nothing outside
// holds a reference that could go stale: a factor that is gone is simply built again.
#pragma once

#include <string_view>

#include "device/workspace.h"
#include "sparse/cudss_factor.h"

namespace jaxsolve {

// `digest` names the pattern. `status` is on the device, and x is zero unless that is kOk.
void solve_cached(simt::Stream stream, const Workspace& workspace, std::string_view digest,
                  const SquareSparse& a, const void* b, void* x, int64_t sides, Status* status);

struct CacheCounts {
  int64_t factors, analyses, factorizations;
};

CacheCounts factor_cache_counts();
// Empties the caches, and sets how they are filled from then on.
void reset_factor_caches(size_t capacity, bool deterministic);

}  // namespace jaxsolve
