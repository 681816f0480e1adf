// Deals out a block's dynamic shared memory. A kernel describes its needs once, as a struct whose
// constructor takes them from a layout; the host runs that constructor to learn the size.
#pragma once

#include "device/arena.h"
#include "device/tile.h"

namespace jaxsolve {

class SharedLayout : public AlignedArena<int, 16> {
 public:
  using AlignedArena::AlignedArena;

  template <typename Storage, typename... Sizes>
  static JAXSOLVE_INLINE Storage place(Sizes... sizes) {
    SharedLayout layout(simt::dynamic_shared<char>());
    return Storage(layout, sizes...);
  }

  template <typename Storage, typename... Sizes>
  static constexpr int bytes(Sizes... sizes) {
    int needed = 0;
    SharedLayout layout(&needed);
    Storage(layout, sizes...);
    return needed;
  }

  template <typename T>
  constexpr Tile<T> take_tile(int rows, int columns) {
    return {take<T>(Tile<T>::size_for(rows, columns)), Tile<T>::pitch_for(columns)};
  }
};

}  // namespace jaxsolve
