// Deals out a block's dynamic shared memory. A kernel describes its needs once, as a struct whose
// constructor takes them from a layout; the host runs that constructor to learn the size.
#pragma once

#include "device/tile.h"

namespace jaxsolve {

class SharedLayout {
 public:
  template <typename Storage, typename... Sizes>
  static JAXSOLVE_INLINE Storage place(Sizes... sizes) {
    SharedLayout layout(simt::dynamic_shared<char>());
    return Storage(layout, sizes...);
  }

  template <typename Storage, typename... Sizes>
  static constexpr int bytes(Sizes... sizes) {
    SharedLayout layout;
    Storage(layout, sizes...);
    return layout.bytes_;
  }

  template <typename T>
  constexpr T* take(int count) {
    T* start = only_measures_ ? nullptr : reinterpret_cast<T*>(memory_ + bytes_);
    bytes_ += round_up(count * sizeof(T), 16);
    return start;
  }

  template <typename T>
  constexpr Tile<T> take_tile(int rows, int columns) {
    return {take<T>(Tile<T>::size_for(rows, columns)), Tile<T>::pitch_for(columns)};
  }

 private:
  SharedLayout() = default;
  constexpr explicit SharedLayout(char* memory) : memory_(memory), only_measures_(false) {}

  char* memory_ = nullptr;
  bool only_measures_ = true;
  int bytes_ = 0;
};

}  // namespace jaxsolve
