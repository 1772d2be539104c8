#include "codegen/opencl/names.h"

#include <algorithm>

#include "dsl/error.h"
#include "dsl/print.h"

namespace weft::opencl {

using namespace ir;

namespace {

bool is_reserved(const std::string& name) {
  const std::string stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  const bool may_be_macro = name.size() > 2 && name[0] >= 'A' && name[0] <= 'Z' && (name[1] < 'a' || name[1] > 'z');
  const auto prefixes = {"weft_",   "cl_",   "convert_",   "as_",         "vload",   "vstore", "get_", "atomic_",
                         "memory_", "pocl_", "read_image", "write_image", "arm_dot", "qcom_",  "dot_"};
  const auto functions = {"barrier", "fmin", "fmax", "fabs", "rint", "isnan", "all"};
  const auto op = parse_op(name);
  return is_keyword(stem) || is_keyword(name) || may_be_macro ||
         (op && (is_math(*op) || *op == Op::select || *op == Op::min || *op == Op::max || *op == Op::abs)) ||
         std::any_of(prefixes.begin(), prefixes.end(), [&](const char* prefix) { return name.starts_with(prefix); }) ||
         std::find(functions.begin(), functions.end(), name) != functions.end();
}

}  // namespace

std::string Names::fresh(const std::string& wanted) {
  std::string base = identifier(wanted);
  if (is_reserved(base)) base = "t_" + base + (base.ends_with("_t") || base.ends_with("_cast") ? "1" : "");
  std::string name = base;
  int& count = counts_[base];
  while (!taken_.insert(name).second) name = fmt::format("{}_{}", base, ++count + 1);
  return name;
}

}  // namespace weft::opencl
