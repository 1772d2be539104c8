#pragma once

#include <string>
#include <vector>

#include "tests/support/random.h"
#include "weft/pipeline.h"

namespace weft::testing {

/// A pipeline that is in bounds by construction. Its floats only ever hold integers that they represent exactly, so
/// every order of summation gives the same result and a comparison needs no tolerance.
struct RandomPipeline {
  Pipeline pipeline;
  std::vector<Buffer> inputs;
  std::vector<double> params;
  std::string cpp;  // declares `pipeline`, `inputs` and `params`, and each tensor and axis under its own name
};

/// `scale` multiplies the limits on elements and on work.
RandomPipeline random_pipeline(Random& random, std::int64_t scale);

/// Seeded integers from -4 to 4, or from 0 for an unsigned type. Reproducers call it.
Buffer small_integers(Type type, const Shape& shape, std::uint64_t seed);

/// A checked narrowing, by the name that it is printed with.
Expr narrow(const Expr& value);

}  // namespace weft::testing
