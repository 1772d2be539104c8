#include <weft/library.h>

using namespace weft;

void weft_define_library(Library& library) {
  const Axis i{"i", 20};
  const Param start{"start", f32, 0, 100};
  const Tensor ramp = compute("ramp", {i}, start + cast(f32, i) * 0.5);
  Schedule by_hand{Pipeline{"count", {}, {ramp}, {start}}};
  const auto [outer, inner] = by_hand[ramp].split(i, 8);
  if (library.target().is_cpu()) {
    by_hand[ramp].parallel({outer}).vectorize(inner);
  } else {
    by_hand[ramp].bind_groups({outer}).bind_threads({inner});
  }
  library.add(by_hand);
}
