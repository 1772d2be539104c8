// Streams and tile products must equal the evaluator, with stand-ins for their instructions and with none.

#include "autoscheduler/completion.h"
#include "codegen/device_target.h"
#include "runtime/executable.h"
#include "runtime/opencl/deferred_ptx.h"
#include "schedules/lower/lower.h"
#include "schedules/verify/verify.h"
#include "tests/codegen/hopper_emulation.h"
#include "tests/pitfalls/device.h"
#include "tests/support/refusal.h"
#include "weft/autoschedule.h"
#include "weft/ops.h"

namespace weft::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

Target with(std::vector<std::string> intrinsics) {
  return {.intrinsics = std::move(intrinsics),
          .max_threads = 512,
          .local_bytes = 49152,
          .compute_units = 3,
          .fast_local_memory = true};
}

struct Product {
  bool a_transposed = false;
  bool b_transposed = false;
  int slots = 3;
  int row = 32;  // elements in a row of a tile
  std::int64_t m = 70, n = 40, k = 200;
};

/// Each group of four waves computes 64 rows by 32 columns, taking 32 terms at a step.
Schedule tile_product(const Product& p) {
  const Axis m{"m", p.m}, n{"n", p.n}, k{"k", p.k};
  const Tensor a = placeholder("a", f16, p.a_transposed ? Shape{p.k, p.m} : Shape{p.m, p.k});
  const Tensor b = placeholder("b", f16, p.b_transposed ? Shape{p.k, p.n} : Shape{p.n, p.k});
  const Expr term = cast(f32, p.a_transposed ? a(k, m) : a(m, k)) * cast(f32, p.b_transposed ? b(k, n) : b(n, k));
  const Tensor out = compute("out", {m, n}, sum({k}, term));
  Schedule s{Pipeline("product", {a, b}, {out})};
  const auto [mo, mt] = s[out].split(m, 64, Tail::pad);
  const auto [no, nt] = s[out].split(n, 32, Tail::pad);
  const auto [ko, kt] = s[out].split(k, 32, Tail::pad);
  const auto [wave, mw] = s[out].split(mt, 16);
  const auto [mi, tm] = s[out].split(mw, 8);
  const auto [ni, nl] = s[out].split(nt, 8);
  const auto [tn, nv] = s[out].split(nl, 2);
  const auto [ki, kv] = s[out].split(kt, 16);
  s[out].bind_groups({mo, no}).bind_threads({wave, tm, tn}).reorder({ko, ki, kv, mi, ni, nv});
  s[out].unroll({ki, kv, mi, ni}).vectorize(nv).tensorize(ki, Intrinsic::group_matrix);
  for (const auto& [operand, lines, transposed] : {std::tuple{a, mt, p.a_transposed}, {b, nt, p.b_transposed}}) {
    const Tensor tile = s[out].cache_read(operand, ko, transposed ? std::vector{kt, lines} : std::vector{lines, kt});
    const auto [sides, row] = s[tile].split(tile.axes()[1], p.row);
    s[tile].store_in(Memory::local).transform_layout({sides, tile.axes()[0], row}).vectorize(row, 8).stream(p.slots);
  }
  return s;
}

double error_of(const Schedule& s, const Module& module, const std::vector<double>& params = {}) {
  const std::vector<Buffer> inputs = random_inputs(s.pipeline());
  return relative_error(run_on_device({{emulated_hopper(module), inputs, params}})[0][0],
                        evaluate(s.pipeline(), inputs, params)[0]);
}

TEST(TileProduct, IsRightInEachLayoutAndDepth) {
  for (const Product& product :
       {Product{}, {.b_transposed = true, .slots = 4, .row = 16}, {.a_transposed = true, .slots = 8, .m = 72}}) {
    const Schedule s = tile_product(product);
    const Module module = compile(s, with({"ptx.cp_async", "ptx.wgmma"}));
    EXPECT_THAT(module.source(), ::testing::AllOf(HasSubstr("wgmma.mma_async"), HasSubstr("cp.async.cg")));
    EXPECT_LE(error_of(s, module), 1e-6) << s.to_cpp();
  }
}

TEST(TileProduct, RunsAsPlainLoopsWhereTheInstructionsAreMissing) {
  const Schedule s = tile_product({.slots = 2});
  const Module module = compile(s, with({}));
  EXPECT_THAT(module.source(), ::testing::AllOf(Not(HasSubstr("wgmma")), Not(HasSubstr("cp.async"))));
  EXPECT_LE(error_of(s, module), 1e-6);
}

TEST(TileProduct, RefusesALayoutThatTheInstructionCannotRead) {
  const Diagnostic diagnostic = refusal([] { compile(tile_product({.row = 8}), with({})); });
  EXPECT_EQ(diagnostic.code, "bad-intrinsic");
  EXPECT_THAT(diagnostic.message, HasSubstr("as it is laid out"));
}

TEST(TileProduct, IsRefusedByADeviceWithoutIt) {
  const Module module = compile(tile_product({}), with({"ptx.wgmma"}));
  EXPECT_THAT([&] { Jit{module}; }, ::testing::Throws<Error>());
}

TEST(DeferredPtx, ComesToLifeOnlyInPtx) {
  const std::string line = std::string(runtime::deferred_ptx_mark) + "wgmma.fence.sync.aligned;\n";
  EXPECT_EQ(runtime::reveal_deferred_ptx("\n.target sm_90, texmode_independent\n" + line),
            "\n.target sm_90a, texmode_independent\nwgmma.fence.sync.aligned;\n");
  EXPECT_EQ(runtime::reveal_deferred_ptx("\177ELF" + line), "");
}

TEST(DeferredPtx, MovesADirectiveToTheHeadOfItsKernel) {
  const std::string first = ".entry a()\n{\n\tret;\n}\n.entry b()\n", mark(runtime::deferred_ptx_mark);
  EXPECT_EQ(runtime::reveal_deferred_ptx("\n.target sm_90\n" + first + "{\n\t{\n\t}\n" + mark + ".minnctapersm 1\n}\n"),
            "\n.target sm_90a\n" + first + ".minnctapersm 1\n{\n\t{\n\t}\n}\n");
}

TEST(Stream, ACopyThatStartsAStepTooEarlyIsARace) {
  for (const int slots : {2, 3, 4}) {
    const Schedule s = tile_product({.slots = slots});
    const ir::Kernel kernel = ir::lower(s, s.pipeline().outputs()[0], with({}));
    ir::verify(kernel, with({}));
    ir::Kernel damaged = kernel;
    damaged.body = ir::rewrite(kernel.body, [](const ir::Stmt& stmt) -> ir::Block {
      ir::StmtNode node = *stmt;
      node.overlap += node.kind == ir::StmtKind::produce && node.overlap > 0;
      return {std::make_shared<const ir::StmtNode>(node)};
    });
    EXPECT_EQ(refusal([&] { ir::verify(damaged, with({})); }).code, "race") << slots;
  }
}

TEST(Stream, NeedsALoopAndTwoSlots) {
  EXPECT_THAT(refusal([] { tile_product({.slots = 1}); }).message, HasSubstr("streams through 1 slots"));
  Schedule s = tile_product({});
  EXPECT_THAT(refusal([&] { s[s.pipeline().outputs()[0]].stream(2); }).message, HasSubstr("is not computed at a loop"));
}

}  // namespace
}  // namespace weft::testing
