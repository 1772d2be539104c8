#include <weft/library.h>

#include "step.h"

using namespace weft;

void weft_define_library(Library& library) {
  const Axis i{"i", 8};
  const Param start{"start", i32, 0, 100};
  const Tensor ramp = compute("ramp", {i}, start + i * step);
  Schedule by_hand{Pipeline{"count", {}, {ramp}, {start}}};
  by_hand[ramp].bind_threads({i});
  library.add(by_hand);

  const Tensor rows = placeholder("rows", i32, {2, 3}, RowPitch{.axis = 0, .max = 8});
  const Axis y{"y", 2}, x{"x", 3};
  library.add(Pipeline{"sum rows", {rows}, {compute("sums", {y}, sum({x}, rows(y, x)))}});

  library.define_operator("Relu", [](const CustomCall& call) {
    std::vector<Axis> axes;
    for (const int64_t extent : call.inputs[0].shape()) axes.emplace_back("i", extent);
    return std::vector{compute("own_relu", axes, max(call.inputs[0].at({axes.begin(), axes.end()}), 0))};
  });
}
