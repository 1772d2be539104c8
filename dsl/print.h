#pragma once

#include <string>
#include <unordered_map>

#include "dsl/ir.h"

namespace weft::ir {

/// The infix symbol of an operation on `type`, or null, and how tightly it binds. C++ and OpenCL C agree on both.
struct Infix {
  const char* symbol = nullptr;
  int precedence = 0;
};
Infix infix_of(Op op, Type type);
constexpr int unary_precedence = 14;
constexpr int primary_precedence = 16;

/// `name` as an identifier of C, C++ and OpenCL C, though perhaps a reserved one.
std::string identifier(const std::string& name);

/// Whether C++ or OpenCL C keeps `name` for itself.
bool is_keyword(std::string_view name);

/// Writes structure without names: variables, tensors and the messages of checks are numbered in order of first sight.
class Fingerprint {
 public:
  /// Without `values`, checks and the constants that take no part in an index are left out: they do not change which
  /// schedule is best. Nor does whether a bound keeps NaN.
  explicit Fingerprint(bool values) : values_(values) {}

  void add(const Expr& e) { add(e, values_); }
  void add(const Var& var);
  void add(const Tensor& tensor);
  void add(const std::vector<Axis>& axes);
  void add(std::int64_t number) { text_ += std::to_string(number) + ' '; }

  const std::string& text() const { return text_; }

 private:
  void add(const Expr& e, bool values);
  bool seen(const void* node);

  bool values_;
  std::string text_;
  std::unordered_map<const void*, std::size_t> numbers_;
  std::unordered_map<std::string, std::size_t> checks_;
  ExprMap<std::size_t> exprs_;
};

}  // namespace weft::ir
