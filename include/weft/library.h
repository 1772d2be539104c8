#pragma once

// How the SOURCES of weft_add_kernel_library say what the library holds. See docs/deployment.md.

#include <string>

#include "weft/model.h"
#include "weft/schedule.h"
#include "weft/target.h"

namespace weft {

/// A kernel library in the making. Each pipeline becomes a C function, named LIBRARY_PIPELINE.
class Library {
 public:
  /// The library's TARGET. If it has several, weft_define_library is called once for each.
  virtual const Target& target() const = 0;
  /// Adds a pipeline for Weft to schedule: from the library's tuning records where they have it, else by default.
  virtual void add(const Pipeline& pipeline, Location where = Location::current()) = 0;
  /// Adds a pipeline with your own schedule, which is used as it is and never tuned.
  virtual void add(const Schedule& schedule, Location where = Location::current()) = 0;
  /// Defines an operator for the library's MODELS, as in `ModelOptions::custom_operators`.
  virtual void define_operator(std::string name, CustomOperator definition) = 0;

 protected:
  ~Library() = default;
};

}  // namespace weft

/// Define this in one of the SOURCES. It runs on the build machine, during the build.
void weft_define_library(weft::Library& library);
