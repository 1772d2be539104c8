#pragma once

#include <malloc.h>

namespace weft::worker {

/// For a program's `main`. Each trial allocates whole tensors, and fresh pages cost more than filling them does.
inline void reuse_freed_memory() {
#ifdef __GLIBC__
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
#endif
}

}  // namespace weft::worker
