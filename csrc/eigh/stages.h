// The stages of `large_eigh`. Each takes its scratch from an arena that the next may reuse.
#pragma once

#include "device/arena.h"
#include "device/stack.h"
#include "eigh/column_layout.h"
#include "eigh/eigh.h"

namespace jaxsolve {

inline constexpr int kReflectorGroup = 16;

// Each member's T, where 2^exponent A = Q T Q^T. A member that is not finite has T = 0.
template <typename T>
struct Tridiagonals {
  TridiagonalRow<T>* rows;  // batch x n
  int* exponents;
  Status* status;
  int64_t batch;
  int n;
};

// Q = H(n - 1) ... H(0), where H(k) = I - scale(k) v v^T and v, which is row k, ends before entry
// k.
template <typename T>
struct Reflectors {
  T* vectors;  // batch x order x order, or null if they are not wanted
  T* scales;   // batch x order
  int order;   // n, padded with zeros to a multiple of kReflectorGroup
};

// The largest entry is scaled to about 2^this, where the cube of A's norm cannot overflow.
template <typename T>
inline constexpr int kReducedExponent = Limits<T>::max_exponent / 3 - 18;

template <typename T>
void tridiagonalize(simt::Stream stream, Arena arena, const T* a, Triangle triangle,
                    const EighPlan& plan, const Tridiagonals<T>& result,
                    const Reflectors<T>& reflectors);

int choose_bisection_lanes(int64_t eigenvalues, int processors);

// Both write those eigenvalues of T in ascending order.
template <typename T>
void bisect(simt::Stream stream, const Tridiagonals<T>& matrices, Subset subset, int lanes,
            T* values);
template <typename T>
void divide_and_conquer(simt::Stream stream, Arena arena, const Tridiagonals<T>& matrices,
                        Subset subset, T* values, T* vectors);

// Both multiply each member's columns by its Q.
template <typename T>
void transform_back(simt::Stream stream, Arena arena, const Reflectors<T>& reflectors,
                    int most_at_once, Stack<T> z);
template <typename T>
void reflect_few(simt::Stream stream, const Reflectors<T>& reflectors, Stack<T> z);

inline constexpr int kMostOrderForFew = 1024;

}  // namespace jaxsolve
