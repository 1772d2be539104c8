#include "codegen/opencl/intrinsics.h"

#include "codegen/opencl/operations.h"
#include "dsl/error.h"
#include "schedules/lower/intrinsics.h"

namespace weft::opencl {
namespace {

// Only NVIDIA's driver has this, and only it takes inline PTX.
constexpr const char* nvidia_extension = "cl_nv_device_attribute_query";

std::string word(const char* vector, int index, int words) {
  return words == 1 ? vector : fmt::format("{}.s{}", vector, index);
}

// A statement that adds the four products of `a` and `b` to c.
std::string dot_step(const std::string& provider, bool a_signed, bool b_signed, std::string a, std::string b) {
  const auto sign = [](bool is_signed) { return is_signed ? 's' : 'u'; };
  if (provider == "ptx.dp4a") {
    return fmt::format(R"(asm("dp4a.{}32.{}32 %0, %1, %2, %0;" : "+r"(c) : "r"({}), "r"({}));)", sign(a_signed),
                       sign(b_signed), a, b);
  }
  if (!a_signed && b_signed) return dot_step(provider, true, false, std::move(b), std::move(a));
  // Where a pair of signs is missing, flipping the top bits of `b` moves its values by 128.
  std::string product;
  if (provider == "cl_khr_integer_dot_product") {
    product =
        fmt::format("dot_4x8packed_{}{}_{}({}, {})", sign(a_signed), sign(b_signed), a_signed ? "int" : "uint", a, b);
  } else if (provider == "cl_arm_integer_dot_product_int8") {
    product =
        a_signed == b_signed
            ? fmt::format("arm_dot(as_{0}char4({1}), as_{0}char4({2}))", a_signed ? "" : "u", a, b)
            : fmt::format(
                  "(arm_dot(as_char4({0}), as_char4({1} ^ 0x80808080u)) + 128 * arm_dot(as_char4({0}), (char4)(1)))", a,
                  b);
  } else {
    product = b_signed
                  ? fmt::format("(qcom_dot8_acc({0}, {1} ^ 0x80808080u, 0) - qcom_dot8_acc({0}, 0x80808080u, 0))", a, b)
                  : fmt::format("qcom_{}dot8_acc({}, {}, 0)", a_signed ? "" : "u", a, b);
  }
  return fmt::format("c = as_int(as_uint(c) + as_uint({}));", product);
}

// Volatile, as every thread of the wave must run it even if its own results are never stored.
std::string matrix_step(bool halves, bool a_signed, bool b_signed, int first_word) {
  const std::string types =
      halves ? "m16n8k16.row.col.f32.f16.f16.f32"
             : fmt::format("m16n8k32.row.col.s32.{}8.{}8.s32", a_signed ? 's' : 'u', b_signed ? 's' : 'u');
  return fmt::format(
      R"(asm volatile("mma.sync.aligned.{0} {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
      : "+{1}"(c0), "+{1}"(c1), "+{1}"(c2), "+{1}"(c3)
      : "r"(a0.s{2}), "r"(a1.s{2}), "r"(a0.s{3}), "r"(a1.s{3}), "r"(b.s{2}), "r"(b.s{3}));)",
      types, halves ? 'f' : 'r', first_word, first_word + 1);
}

}  // namespace

Instruction instruction_for(const Expr& e, const Target& target) {
  const bool is_dot = e->op == ir::Op::dot;
  const bool halves = e.type() == f32;
  const bool a_signed = (e->value.integer & 2) != 0;
  const bool b_signed = (e->value.integer & 1) != 0;
  const int words = e->args.back()->lanes;
  const std::string provider = *ir::provider_of(is_dot ? Intrinsic::dot : Intrinsic::matrix, target);
  const std::string factors = halves ? "f16" : fmt::format("{}8_{}8", a_signed ? 'i' : 'u', b_signed ? 'i' : 'u');
  const std::string total = held_type(e.type(), e->lanes);
  std::vector<std::string> lines;
  if (is_dot) {
    for (int i = 0; i < words; ++i)
      lines.push_back(dot_step(provider, a_signed, b_signed, word("a", i, words), word("b", i, words)));
    lines.emplace_back("return c;");
  } else {
    lines.push_back(held_type(e.type()) + " c0 = c.s0, c1 = c.s1, c2 = c.s2, c3 = c.s3;");
    for (int i = 0; i < words; i += 2) lines.push_back(matrix_step(halves, a_signed, b_signed, i));
    lines.push_back(fmt::format("return ({})(c0, c1, c2, c3);", total));
  }
  const std::string operand = held_type(u32, words);
  return {fmt::format("weft_{}_{}_{}", name_of(e->op), factors, operand),
          is_dot ? fmt::format("{0} c, {1} a, {1} b", total, operand)
                 : fmt::format("{0} c, {1} a0, {1} a1, {1} b", total, operand),
          join(lines, "\n  "), provider.starts_with("ptx.") ? nvidia_extension : provider,
          provider.starts_with("cl_arm_") || provider.starts_with("cl_qcom_")};
}

}  // namespace weft::opencl
