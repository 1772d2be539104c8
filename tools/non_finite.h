#pragma once

#include <string>
#include <vector>

#include "tools/inputs.h"
#include "weft/pipeline.h"

namespace weft::tools {

/// Finds the first stage of a run that made a NaN, and the first that made an infinity.
class NonFiniteTracer {
 public:
  void see_input(const std::string& name, const Buffer& values);
  /// `kernel`, a part of the run, gave `output`. Give the parts in the order in which they ran.
  void see_kernel(const Pipeline& kernel, const Inputs& inputs, const Buffer& output);

  /// A sentence for each of the two that was seen.
  const std::vector<std::string>& findings() const { return findings_; }

 private:
  struct Kind {
    const char* name;
    bool (*matches)(double);
    bool found = false;
  };

  static std::vector<Kind> all_kinds();

  std::vector<Kind> kinds_ = all_kinds();
  std::vector<std::string> findings_;
};

}  // namespace weft::tools
