// For the factorisations of matrices so small that a block for each would mostly idle.
#pragma once

#include "device/flat_grid.h"
#include "device/lines.h"
#include "device/tile.h"
#include "systems/systems.h"

namespace jaxsolve {

// A team's matrix in shared memory, with a lane for each row or each column.
template <typename T>
struct TeamMatrix {
  LaneGroup team;
  int64_t member;
  int n, lane;
  bool exists;  // this lane's row, and its column
  Tile<T> tile;

  JAXSOLVE_INLINE TeamMatrix(Stack<const T> a, int lane_bits)
      : team{1 << lane_bits},
        member(thread_in_grid() >> lane_bits),
        n(a.rows),
        lane(team.lane()),
        exists(member < a.count && lane < n),
        tile{simt::dynamic_shared<T>() + (simt::thread() - lane) * (team.lanes + 1),
             team.lanes + 1} {
    for (int i = 0; i < n; ++i)
      simt::copy_async(&tile.at(i, lane), a.row(member, i) + lane, exists);
    simt::await_copies();
    simt::sync_warp();
  }

  JAXSOLVE_INLINE Lines<1> lines() const { return {team, n}; }
  JAXSOLVE_INLINE T& operator()(int i, int j) const { return tile.at(i, j); }

  JAXSOLVE_INLINE void store(Stack<T> target, Status* statuses, Status status) const {
    simt::sync_warp();
    if (!exists) return;
    for (int i = 0; i < n; ++i) target.row(member, i)[lane] = tile.at(i, lane);
    if (lane == 0) statuses[member] = status;
  }
};

template <typename T, typename Kernel, typename... Args>
void launch_factorization(simt::Stream stream, Kernel kernel, Stack<const T> a, Args... args) {
  const int lane_bits = bits_for(a.rows);
  const int bytes = kFlatBlockThreads * ((1 << lane_bits) + 1) * sizeof(T);
  simt::launch(kernel,
               {ceil_div(a.count << lane_bits, kFlatBlockThreads), kFlatBlockThreads, bytes},
               stream, a, args..., lane_bits);
}

}  // namespace jaxsolve
