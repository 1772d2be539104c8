#include "codegen/opencl/intrinsics.h"

#include <algorithm>

#include "codegen/opencl/operations.h"
#include "codegen/opencl/ptx.h"
#include "dsl/error.h"
#include "schedules/targets/instructions.h"

namespace weft::opencl {
namespace {

std::string word(const char* vector, int index, int words) {
  return words == 1 ? vector : fmt::format("{}.s{}", vector, index);
}

std::vector<std::string> dot_lines(const std::string& text, int words) {
  std::vector<std::string> lines(words);
  for (int i = 0; i < words; ++i)
    lines[i] = fmt::format(fmt::runtime(text), fmt::arg("a", word("a", i, words)), fmt::arg("b", word("b", i, words)));
  lines.emplace_back("return c;");
  return lines;
}

std::vector<std::string> matrix_lines(const std::string& text, int words, Type total) {
  std::vector<std::string> lines{held_type(total) + " c0 = c.s0, c1 = c.s1, c2 = c.s2, c3 = c.s3;"};
  for (int i = 0; i < words; i += 2)
    lines.push_back(fmt::format(fmt::runtime(text), fmt::arg("first", i), fmt::arg("second", i + 1)));
  lines.push_back(fmt::format("return ({})(c0, c1, c2, c3);", held_type(total, 4)));
  return lines;
}

}  // namespace

Function function_for(const Expr& e, const Target& target) {
  const bool is_dot = e->op == ir::Op::dot;
  const auto factor = [&](int sign_bit) { return e.type() == f32 ? f16 : e->value.integer & sign_bit ? i8 : u8; };
  const Type rows = factor(2), columns = factor(1);
  const ir::Instruction& instruction = *ir::instruction_for(is_dot ? Intrinsic::dot : Intrinsic::matrix, target);
  const auto form = std::ranges::find_if(
      instruction.forms, [&](const ir::Instruction::Form& one) { return one.rows == rows && one.columns == columns; });
  const int words = e->args.back()->lanes;
  const std::string factors = rows == f16 ? "f16" : to_string(rows) + "_" + to_string(columns);
  const std::string total = held_type(e.type(), e->lanes), operand = held_type(u32, words);
  return {fmt::format("weft_{}_{}_{}", name_of(e->op), factors, operand),
          is_dot ? fmt::format("{0} c, {1} a, {1} b", total, operand)
                 : fmt::format("{0} c, {1} a0, {1} a1, {1} b", total, operand),
          join(is_dot ? dot_lines(form->text, words) : matrix_lines(form->text, words, e.type()), "\n  "),
          std::string(instruction.is_ptx() ? nvidia_extension : instruction.name), instruction.needs_pragma};
}

}  // namespace weft::opencl
