#pragma once

#include "device/simt.h"

namespace jaxsolve::simt {

// Waits for the stream. tests/kernels/shim has a stand-in.
int64_t to_host(Stream stream, const int64_t* on_device);

}  // namespace jaxsolve::simt
