// A batch of matrices, and how to cut it into pieces that the vendor's routines accept.
#pragma once

#include <algorithm>

#include "kernels/vendor_support.h"
#include "vendor/context.h"
#include "vendor/routines.h"

namespace jaxsolve {

// Contiguous, and each one column-major.
template <typename T>
struct Matrices {
  T* data;
  int64_t batch;
  int rows;
  int64_t columns;

  int64_t stride() const { return rows * columns; }
  T* operator[](int64_t member) const { return data + member * stride(); }
};

// Batched routines put the batch on a grid axis of 16 bits, and some index it in 32.
inline constexpr int64_t kMaxMembersPerCall = 65535;
inline constexpr int64_t kMaxColumnsPerCall = 65535;

// Calls `run(first, count)` for consecutive pieces of [0, total).
template <typename Run>
void for_each_chunk(int64_t total, int64_t limit, Run run) {
  limit = std::max<int64_t>(limit, 1);
  for (int64_t first = 0; first < total; first += limit) {
    run(first, static_cast<int>(std::min(limit, total - first)));
  }
}

template <typename T>
int64_t members_per_call(const Matrices<T>& matrices) {
  return std::clamp<int64_t>(kMaxInt / matrices.stride(), 1, kMaxMembersPerCall);
}

template <typename T>
int64_t columns_per_call(const Matrices<T>& matrices) {
  return std::min({matrices.columns, kMaxInt / matrices.rows, kMaxColumnsPerCall});
}

// The device array of pointers that a batched routine takes in place of a stride.
template <typename T>
class MemberPointers {
 public:
  MemberPointers(Context& context, const Matrices<T>& matrices)
      : stream_(context.stream()),
        matrices_(matrices),
        pointers_(context.scratch<void*>(std::min(matrices.batch, kMaxMembersPerCall))) {}

  typename Vendor<T>::Native** point_at(int64_t first, int count, int64_t column = 0) const {
    fill_pointers(stream_, pointers_, matrices_[first] + column * matrices_.rows,
                  matrices_.stride() * sizeof(T), count);
    return reinterpret_cast<typename Vendor<T>::Native**>(pointers_);
  }

 private:
  simt::Stream stream_;
  Matrices<T> matrices_;
  void** pointers_;
};

// Calls `run(factors, right_hand_sides, first_member, members, columns)` until all of b is covered.
template <typename T, typename Run>
void for_each_batched_solve(Context& context, const Matrices<T>& a, const Matrices<T>& b, Run run) {
  const MemberPointers<T> factors(context, a), sides(context, b);
  const int64_t limit = std::min(members_per_call(a), members_per_call(b));
  for_each_chunk(a.batch, limit, [&](int64_t first, int members) {
    const auto factor_pointers = factors.point_at(first, members);
    for_each_chunk(b.columns, columns_per_call(b), [&](int64_t column, int columns) {
      run(factor_pointers, sides.point_at(first, members, column), first, members, columns);
    });
  });
}

// Calls `run(member, right_hand_sides, columns)` until all of b is covered.
template <typename T, typename Run>
void for_each_single_solve(const Matrices<T>& b, Run run) {
  for (int64_t member = 0; member < b.batch; ++member) {
    for_each_chunk(b.columns, columns_per_call(b), [&](int64_t column, int columns) {
      run(member, b[member] + column * b.rows, columns);
    });
  }
}

}  // namespace jaxsolve
