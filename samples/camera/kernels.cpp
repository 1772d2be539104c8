// Runs during the build, and defines the operator that feeds the model.
#include <weft/library.h>

#include "frame.h"

using namespace weft;

/// Crops a square from an NV21 frame, shrinks it to the model's size, and converts it to RGB from -1 to 1.
static Pipeline prepare() {
  // Cameras pad their rows, by an amount that is known only at run time.
  const RowPitch padded{.axis = 0, .max = 4096};
  const Tensor luma = placeholder("luma", u8, {frame_height, frame_width}, padded);
  const Tensor chroma = placeholder("chroma", u8, {frame_height / 2, frame_width / 2, 2}, padded);
  const Param left{"left", i32, 0, frame_width - frame_height};

  const Axis n{"n", 1}, y{"y", model_size}, x{"x", model_size}, c{"c", 3};
  const Expr row = y * frame_height / model_size;
  const Expr column = left + x * frame_height / model_size;
  const Expr brightness = cast(f32, luma(row, column));
  const Expr v = cast(f32, chroma(row / 2, column / 2, 0)) - 128;
  const Expr u = cast(f32, chroma(row / 2, column / 2, 1)) - 128;

  // Full-range BT.601.
  const Expr tint = select(c == 0, 1.402 * v, select(c == 1, -0.344136 * u - 0.714136 * v, 1.772 * u));
  const Tensor image = compute("image", {n, y, x, c}, clamp(brightness + tint, 0, 255) / 127.5 - 1);
  return {"prepare", {luma, chroma}, {image}, {left}};
}

void weft_define_library(Library& library) { library.add(prepare()); }
