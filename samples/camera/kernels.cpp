// Runs during the build, and defines the operator that feeds the model.
#include <weft/library.h>

#include "frame.h"

using namespace weft;

/// Crops a square from an NV21 frame of any size, shrinks it to the model's size, and converts it to RGB from -1 to 1.
static Pipeline prepare() {
  // Each call reads these from the shape of `luma`, and checks `chroma` against them.
  const Extent height{"height", 1, longest_side}, width{"width", 1, longest_side};
  // Cameras pad their rows, by an amount that is known only at run time.
  const RowPitch padded{.axis = 0, .max = longest_side + row_alignment};
  const Tensor luma = placeholder("luma", u8, {height, width}, padded);
  const Tensor chroma = placeholder("chroma", u8, {(height + 1) / 2, (width + 1) / 2, 2}, padded);
  const Param top{"top", i32, 0, longest_side}, left{"left", i32, 0, longest_side};

  // The square is as large as the frame allows. What of it lies outside repeats the edge.
  const Axis n{"n", 1}, y{"y", model_size}, x{"x", model_size}, c{"c", 3};
  const Extent side = min(height, width);
  const Expr row = min(top + y * side / model_size, height - 1);
  const Expr column = min(left + x * side / model_size, width - 1);
  const Expr brightness = cast(f32, luma(row, column));
  const Expr v = cast(f32, chroma(row / 2, column / 2, 0)) - 128;
  const Expr u = cast(f32, chroma(row / 2, column / 2, 1)) - 128;

  // Full-range BT.601.
  const Expr tint = select(c == 0, 1.402 * v, select(c == 1, -0.344136 * u - 0.714136 * v, 1.772 * u));
  const Tensor image = compute("image", {n, y, x, c}, clamp(brightness + tint, 0, 255) / 127.5 - 1);
  return {"prepare", {luma, chroma}, {image}, {top, left}};
}

void weft_define_library(Library& library) { library.add(prepare()); }
