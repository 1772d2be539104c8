#pragma once

#include <map>
#include <set>
#include <string>

namespace weft::opencl {

/// Identifiers that stay close to the user's names, and collide with nothing.
class Names {
 public:
  std::string fresh(const std::string& wanted);

 private:
  std::set<std::string> taken_;
  std::map<std::string, int> counts_;
};

}  // namespace weft::opencl
