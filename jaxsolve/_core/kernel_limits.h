// The sizes that the dense kernels take. The extension includes this file, and _limits.py reads it.
// Three values are for scalars of 4, 8 and 16 bytes.
#pragma once

namespace jaxsolve::limits {

// A team of lanes keeps the matrix in registers.
inline constexpr int kSmallWideOrder = 32;              // for any solve
inline constexpr int kSmallPosvOrder[] = {64, 32, 32};  // with few right-hand sides
inline constexpr int kSmallGesvOrder[] = {48, 32, 32};
inline constexpr int kSmallEighOrder = 32;
inline constexpr int kSmallQrSide = 32;
inline constexpr int kSmallSvdSide = 32;

// A grid of threads keeps a Hermitian matrix in registers.
inline constexpr int kLeastGridOrder[] = {65, 33, 17};
inline constexpr int kGridOrder[] = {256, 192, 128};

// A block keeps a matrix in so many kilobytes of shared memory: all of an H100 multiprocessor's,
// half of that, and the least that a GPU has.
inline constexpr int kChipKilobytes[] = {227, 113, 99};
inline constexpr int kLargeChipOrder[] = {224, 160, 112};
inline constexpr int kMiddleChipOrder[] = {160, 112, 80};
inline constexpr int kSmallChipOrder[] = {144, 96, 64};

// A panel lives in registers. One block holds so many of its rows, and several may share it.
inline constexpr int kPanelWidth[] = {32, 32, 16};
inline constexpr int kPanelRows[] = {1024, 512, 512};
inline constexpr int kMaxPeers = 32;

// One block works through so large a QR factorisation, with its vectors in shared memory.
inline constexpr int kMaxStripRows = 2048;
inline constexpr int kMaxStripColumns = 256;

// The columns that one pass over a triangle serves.
inline constexpr int kChainColumns = 4;
inline constexpr int kMaxStreamedOrder = 256;

inline constexpr int kMaxGradientOrder = 32;
inline constexpr int kMaxGradientColumns = 64;

}  // namespace jaxsolve::limits
