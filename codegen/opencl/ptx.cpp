#include "codegen/opencl/ptx.h"

#include <bit>
#include <span>

#include "dsl/error.h"
#include "dsl/simplify.h"
#include "runtime/opencl/deferred_ptx.h"
#include "schedules/lower/tile_product.h"

namespace weft::opencl {

using namespace ir;

namespace {

using Operands = std::span<const Expr>;

// A view is a load of its first element, then the fields of its TileView.
constexpr size_t view_operands = 5;

std::string assembly(const std::string& text, const std::vector<std::string>& outputs = {},
                     const std::vector<std::string>& inputs = {}) {
  return fmt::format(R"(asm volatile("{}" : {} : {} : "memory");)", text, join(outputs), join(inputs));
}

std::string deferred(const std::string& text) { return fmt::format("{}{}\\n", runtime::deferred_ptx_mark, text); }

std::vector<std::string> updated(Operands totals, const Spelling& spell) {
  std::vector<std::string> operands;
  for (const Expr& total : totals) operands.push_back(fmt::format(R"("+f"({}))", spell.place(total)));
  return operands;
}

// Operands: the place in local memory, the place in global memory, and how many of `bytes` to read. The rest are zeros.
std::string copy(int64_t bytes, Operands operands, const Spelling& spell) {
  // Passing the first cache by is faster, even for a window's rows that recur, but only 16 bytes can.
  return assembly(
      fmt::format("cp.async.{}.shared.global [%0], [%1], {}, %2;", bytes == 16 ? "cg" : "ca", bytes), {},
      {fmt::format(R"("r"((uint)(ulong)({})))", spell.pointer(operands[0])),
       fmt::format(R"("l"({}))", spell.pointer(operands[1])), fmt::format(R"("r"({}))", spell.value(operands[2]))});
}

// Addresses and strides are in units of 16 bytes. The top two bits are 1, 2 or 3 for rows of 128, 64 or 32 bytes.
std::string descriptor(Operands view, const Spelling& spell) {
  const auto field = [&](int index) { return static_cast<uint64_t>(*as_int(view[index])); };
  const uint64_t swizzle = 8 - std::countr_zero(field(2));
  return fmt::format(R"("l"(((uint)(ulong)({}) & 0x3ffff) / 16 + {:#x}ul))", spell.pointer(view[0]),
                     swizzle << 62 | field(3) / 16 << 32 | field(4) / 16 << 16);
}

// Operands: the view of the rows, or else the `words` that a thread holds of them; the view of the columns; the totals.
std::string product(size_t words, Operands operands, const Spelling& spell) {
  const Operands rows = operands.first(words > 0 ? words : view_operands);
  const Operands columns = operands.subspan(rows.size(), view_operands);
  const Operands totals = operands.subspan(rows.size() + view_operands);
  std::vector<std::string> registers;
  while (registers.size() < totals.size()) registers.push_back(fmt::format("%{}", registers.size()));
  std::vector<std::string> inputs, left;
  for (const Expr& word : rows.first(words)) inputs.push_back(fmt::format(R"("r"({}))", spell.value(word)));
  if (words == 0) inputs.push_back(descriptor(rows, spell));
  while (left.size() < inputs.size()) left.push_back(fmt::format("%{}", totals.size() + left.size()));
  inputs.push_back(descriptor(columns, spell));
  const std::string transposes =
      (words > 0 ? "" : fmt::format("{}, ", *as_int(rows[1]))) + std::to_string(*as_int(columns[1]));
  return assembly(
      deferred(fmt::format("wgmma.mma_async.sync.aligned.m{}n{}k{}.f32.f16.f16 {{{}}}, {}, %{}, 1, 1, 1, {};",
                           tile_rows, 2 * totals.size(), tile_terms, join(registers),
                           words > 0 ? "{" + join(left) + "}" : left[0], totals.size() + left.size(), transposes)),
      updated(totals, spell), inputs);
}

// Operands: a place for the result, the thread's own value, and which of `neighbours` threads it wants that of.
std::string exchange(int64_t neighbours, Operands operands, const Spelling& spell) {
  return fmt::format(R"(asm volatile("shfl.sync.idx.b32 %0, %1, %2, {:#x}, -1;" : "=f"({}) : "f"({}), "r"({}));)",
                     (32 - neighbours) << 8 | 31, spell.place(operands[0]), spell.value(operands[1]),
                     spell.value(operands[2]));
}

bool is_zero(const Expr& e) {
  return e->op == Op::broadcast ? is_zero(e->args[0]) : e->op == Op::constant && std::bit_cast<int64_t>(e->value) == 0;
}

std::optional<Stmt> as_copy(const Kernel& kernel, const StmtNode& store) {
  const bool is_guarded =
      store.value->op == Op::select && store.value->args[0]->lanes == 1 && is_zero(store.value->args[2]);
  const Expr& source = is_guarded ? store.value->args[1] : store.value;
  if (source->op != Op::load || source.type() != store.buffer.type() || source.type() == boolean ||
      kernel.buffer(source->tensor).memory != Memory::global)
    return std::nullopt;
  const auto bytes = static_cast<int64_t>(source->lanes * size_of(source.type()));
  const auto is_aligned = [&](const Expr& position) { return Linear::of(position).divisor() % source->lanes == 0; };
  // The address is computed even where nothing is read from it.
  if ((bytes != 4 && bytes != 8 && bytes != 16) || !is_aligned(source->args[0]) || !is_aligned(store.indices[0]) ||
      (is_guarded && source->args[0]->has_load))
    return std::nullopt;
  const Expr size = make_int(i32, bytes);
  return make_instruction(AsyncOp::copy, bytes,
                          {make_load(store.buffer, store.indices), source,
                           is_guarded ? make(Op::select, {store.value->args[0], size, make_int(i32, 0)}) : size});
}

}  // namespace

std::string ptx_statement(const StmtNode& stmt, const Spelling& spell) {
  const int64_t constant = *as_int(stmt.value);
  switch (stmt.instruction) {
    case AsyncOp::copy: return copy(constant, stmt.indices, spell);
    case AsyncOp::commit_copies: return assembly("cp.async.commit_group;");
    case AsyncOp::await_copies: return assembly(fmt::format("cp.async.wait_group {};", constant));
    case AsyncOp::publish_tiles: return assembly("fence.proxy.async.shared::cta;");
    case AsyncOp::begin_products: return assembly(deferred("wgmma.fence.sync.aligned;"));
    case AsyncOp::product: return product(constant, stmt.indices, spell);
    case AsyncOp::exchange: return exchange(constant, stmt.indices, spell);
    case AsyncOp::commit_products: return assembly(deferred("wgmma.commit_group.sync.aligned;"));
    case AsyncOp::await_products:
      return assembly(deferred(fmt::format("wgmma.wait_group.sync.aligned {};", constant)),
                      updated(stmt.indices, spell));
  }
  fail("internal", {}, "an instruction has no text");
}

std::string extended_local_memory(const std::string& name, int64_t bytes) {
  const std::string text =
      fmt::format("{{ .shared .align {} .b8 extended[{}]; mov.u64 %0, extended; }}", swizzle_period, bytes);
  return fmt::format(
      R"(ulong {0}_start; asm volatile("{1}" : "=l"({0}_start)); __local uint4* const {0} = (__local uint4*){0}_start;)",
      name, deferred(text));
}

std::string claim_all_registers() { return assembly(deferred(".minnctapersm 1")); }

Block copy_in_background(const Kernel& kernel) {
  return rewrite(kernel.body, [&](const Stmt& stmt) -> Block {
    if (stmt->kind != StmtKind::store || !kernel.buffer(stmt->buffer).is_streamed) return {stmt};
    return {as_copy(kernel, *stmt).value_or(stmt)};
  });
}

}  // namespace weft::opencl
