// The verifier on kernels that are written by hand, so that each proof meets a case on both sides of its line.

#include "dsl/simplify.h"
#include "schedules/lower/signature.h"
#include "schedules/verify/verify.h"
#include "tests/support/refusal.h"

namespace weft::ir {
namespace {

using testing::refusal;
using testing::says;

/// 4 groups of 16 threads, to write out(g, t).
class Proofs : public ::testing::Test {
 protected:
  Proofs() {
    kernel.root = out;
    kernel.groups = {g};
    kernel.threads = {t};
    declare(in, Memory::global);
    declare(out, Memory::global);
  }

  Tensor declare(const Tensor& tensor, Memory memory, std::int64_t offset = 0) {
    KernelBuffer buffer{.tensor = tensor, .memory = memory, .offset = offset, .stage = tensor};
    for (const std::int64_t extent : tensor.shape()) buffer.dims.emplace_back("d", extent);
    buffer.position = flat_index(as_exprs(buffer.dims), tensor.shape());
    buffer.elements = element_count(tensor.shape());
    if (memory == Memory::global || memory == Memory::constant) buffer.owner = tensor;
    kernel.buffers.push_back(buffer);
    return tensor;
  }
  Tensor tile(const std::string& name, Memory memory, std::int64_t offset = 0) {
    return declare(placeholder(name, i32, {16}), memory, offset);
  }

  Stmt store(const Tensor& buffer, const Expr& index, const Expr& value) {
    return make_store(buffer, {index}, value, buffer);
  }
  Stmt result(const Expr& value) { return make_store(out, {g, t}, value, out); }

  Diagnostic check(const Block& body, long operations = default_proof_operations) {
    kernel.body = body;
    return refusal([&] { verify(kernel, target, operations); });
  }
  Diagnostic check_read(const Expr& value) { return check({result(value)}); }

  Axis g{"g", 4}, t{"t", 16}, k{"k", 3};
  Tensor in = placeholder("in", i32, {16});
  Tensor out = compute("out", {g, t}, in(t));
  Kernel kernel;
  Target target;
};

#define EXPECT_PROVED(diagnostic) EXPECT_TRUE(says(diagnostic, "accepted", {}))

TEST_F(Proofs, AReadPastTheEndHasItsPointAndLine) {
  const Diagnostic diagnostic = check_read(in(t + 1));
  EXPECT_EQ(diagnostic.line, __LINE__ - 1);
  EXPECT_TRUE(says(diagnostic, "out-of-bounds", {"proofs_test.cpp", "stage 'out' reads 'in'", "at t = 15", "in(16)"}));
}

TEST_F(Proofs, OnlyASelectGuardsALoad) {
  EXPECT_PROVED(check_read(select(t + g < 16, in(t + g), 0)));
  EXPECT_PROVED(check_read(select(t < 2 || t > 13, 0, in(t - 2) + in(t + 2))));
  EXPECT_PROVED(check_read(select(t != 0, in(t - 1), 0)));
  EXPECT_TRUE(says(check_read(select(t + g <= 16, in(t + g), 0)), "out-of-bounds", {"in(16)"}));
  EXPECT_TRUE(says(check_read(select(t > 0 && in(t - 1) > 0, 1, 0)), "out-of-bounds", {"in(-1)"}));
  const Expr shared = in(t - 1);
  EXPECT_TRUE(says(check_read(select(t > 0, shared, 0) + shared), "out-of-bounds", {"in(-1)"}));
}

TEST_F(Proofs, AGatherMustBeBounded) {
  EXPECT_PROVED(check_read(in(clamp(in(t), 0, 15))));
  EXPECT_PROVED(check_read(in(in(t) % 16) + in(in(t) & 15) + in(cast(u8, in(t)) >> 4)));
  EXPECT_PROVED(check_read(in(clamp(cast(i64, in(t)) * 1000 + 1, 0, 15)) + in(min(cast(u64, in(t)), 15))));
  EXPECT_PROVED(check_read(in(cast(i32, floor(clamp(cast(f32, in(t)) * 0.5, 0, 15))))));
  EXPECT_PROVED(check_read(select(in(t) >= 0 && in(t) < 16, in(in(t)), 0)));
  EXPECT_TRUE(says(check_read(in(in(t))), "out-of-bounds", {"depends on data", "clamp(index, 0, 15)"}));
  EXPECT_TRUE(says(check_read(in(clamp(in(t), 0, 16))), "out-of-bounds", {"in(16)"}));
  EXPECT_TRUE(says(check_read(select(in(0) >= 0 && in(0) < 16, in(in(t)), 0)), "out-of-bounds", {"depends on data"}));
}

TEST_F(Proofs, IntegersWrap) {
  // The absolute value of the smallest i32 is negative, and a u8 that passes 255 starts again.
  EXPECT_TRUE(says(check_read(in(min(abs(in(t)), 15))), "out-of-bounds", {"in(-2147483648)"}));
  EXPECT_PROVED(check_read(in(cast(u8, t + 256))));
  EXPECT_TRUE(says(check_read(in(cast(u8, t) - 1)), "out-of-bounds", {"at t = 0", "in(255)"}));
}

TEST_F(Proofs, AParamHasItsDeclaredRange) {
  EXPECT_PROVED(check_read(in(t / 2 + Param{"origin", i32, 0, 8})));
  EXPECT_TRUE(says(check_read(in(t / 2 + Param{"origin", i32, 0, 9})), "out-of-bounds", {"origin = 9", "in(16)"}));
}

TEST_F(Proofs, WhatIsNotLinearIsProvedByRangeOrNotAtAll) {
  EXPECT_PROVED(check_read(in(g * (t / 3)) + select(g * t < 16, in(g * t), 0)));
  EXPECT_TRUE(says(check_read(in(g * (3 - g) * 2)), "not-proved", {"cannot prove", "not linear", "clamp"}));
}

TEST_F(Proofs, RunningOutOfOperationsIsNotAProof) {
  const Block body{result(select(2 * t + 3 * g < 16 && g + t > 0, in(t + 2 * g + max(t - 1, g - 1)), 0))};
  EXPECT_PROVED(check(body));
  EXPECT_TRUE(says(check(body, 1), "not-proved", {"stage 'out' reads 'in' within its bounds", "ran out"}));
}

TEST_F(Proofs, TheRootIsWrittenWholeAndOnce) {
  EXPECT_TRUE(says(check({make_guard(t + g < 18, {result(0)})}), "unwritten-result", {"no thread writes out(3, 15)"}));
  EXPECT_PROVED(check({make_guard(t < 5, {result(0)}), make_guard(t >= 5, {result(1)})}));
  EXPECT_TRUE(
      says(check({make_guard(t <= 5, {result(0)}), make_guard(t >= 5, {result(1)})}), "race", {"twice", ", 5)"}));
  EXPECT_TRUE(says(check({make_loop(k, LoopKind::serial, {result(0)})}), "race", {"written twice", "k = "}));
  EXPECT_PROVED(check({make_loop(k, LoopKind::serial, {make_guard(k == 2, {result(0)})})}));
  EXPECT_PROVED(check({make_store(out, {g, (5 * t + g) % 16}, 0, out)}));
  EXPECT_TRUE(says(check({make_store(out, {g, (6 * t) % 16}, 0, out)}), "unwritten-result", {"no thread writes"}));
}

TEST_F(Proofs, ASplitInsideASplitNeedsItsOwnGuard) {
  // 16 = 4 x 4, and each 4 = 2 x 3 with a tail. Without the inner guard the stores stay in bounds, but overlap.
  const Axis a{"a", 4}, b{"b", 2}, c{"c", 3}, inner{"inner", 4}, x{"x", 16};
  kernel.threads = {a, b, c};
  const auto guarded_by = [&](const Expr& condition) {
    return check({make_bind({b, c}, {inner}), make_bind({a, inner}, {x}),
                  make_guard(condition, {make_store(out, {g, x}, 0, out)})});
  };
  EXPECT_PROVED(guarded_by(inner < 4));
  EXPECT_TRUE(says(guarded_by(x < 16), "race", {"'out' is written twice"}));
}

TEST_F(Proofs, ThreadsMeetOnlyAtBarriers) {
  const Tensor u = tile("u", Memory::local);
  const Stmt fill = make_produce(u, {store(u, t, in(t))}, u);
  EXPECT_PROVED(check({fill, result(u(t))}));
  EXPECT_PROVED(check({fill, make_barrier(), result(u(15 - t))}));
  EXPECT_TRUE(says(check({fill, result(u(15 - t))}), "race", {"'u'", "stage 'u' writes u(", "stage 'out' reads u("}));
  EXPECT_TRUE(says(check({fill, make_guard(g < 3, {make_barrier()}), result(u(15 - t))}), "race", {"'u'"}));
  EXPECT_PROVED(check({make_guard(g < 4, {fill, make_barrier(), result(u(15 - t))})}));
  EXPECT_TRUE(says(check({store(u, t / 2, in(t)), make_barrier(), result(u(0))}), "race", {"two threads"}));
}

TEST_F(Proofs, RacesCrossIterationsAndSharedStorage) {
  const Tensor u = tile("u", Memory::local);
  const Tensor v = tile("v", Memory::local, 60);
  const Tensor total = tile("total", Memory::private_);
  const auto use = [&](const Tensor& buffer) {
    return Block{make_produce(buffer, {store(buffer, t, in(t) + k)}, buffer), make_barrier(),
                 store(total, 0, total(0) + buffer(15 - t))};
  };
  const auto in_a_loop = [&](const std::vector<Block>& parts) {
    Block body;
    for (const Block& part : parts) append(body, part);
    return check({store(total, 0, 0), make_loop(k, LoopKind::serial, body), result(total(0))});
  };
  const Block barrier{make_barrier()};
  EXPECT_PROVED(in_a_loop({use(u), barrier}));
  EXPECT_TRUE(says(in_a_loop({use(u)}), "race", {"'u'", "later iteration of loop 'k'"}));
  EXPECT_PROVED(in_a_loop({use(u), barrier, use(v), barrier}));
  EXPECT_TRUE(
      says(in_a_loop({use(u), use(v), barrier}), "race", {"'u' and 'v' share local memory", "bytes 60 to 123"}));
  EXPECT_TRUE(says(in_a_loop({use(u), barrier, use(v)}), "race", {"share local memory", "later iteration"}));
}

TEST_F(Proofs, AReadFollowsAWrite) {
  const Tensor u = tile("u", Memory::local);
  const Tensor v = tile("v", Memory::local);
  const Tensor p = tile("p", Memory::private_);
  const Stmt barrier = make_barrier();
  EXPECT_TRUE(
      says(check({make_guard(t < 15, {store(u, t, 0)}), barrier, result(u(t))}), "unwritten-read", {"u(15)", "group"}));
  EXPECT_TRUE(says(check({store(p, t, 0), result(p(15 - t))}), "unwritten-read", {"'p'", "its thread", "private"}));
  EXPECT_TRUE(says(check({result(p(0)), store(p, 0, 0)}), "unwritten-read", {"p(0)"}));
  EXPECT_TRUE(
      says(check({store(p, 0, 0), make_produce(p, {store(p, 1, 0)}, p), result(p(0))}), "unwritten-read", {"p(0)"}));
  EXPECT_TRUE(says(check({store(u, t, 0), barrier, store(v, t, 1), barrier, result(u(t))}), "unwritten-read", {"'u'"}));
}

TEST_F(Proofs, EveryThreadReachesEachBarrier) {
  const Axis r{"r", 16};
  const auto around = [&](const Stmt& stmt) { return check({make_let(r, t + 1), stmt, result(0)}); };
  EXPECT_TRUE(says(around(make_guard(r < 8, {make_barrier()})), "divergent-barrier", {"'out'", "r < 8"}));
  EXPECT_TRUE(says(around(make_spread({k}, {make_barrier()})), "divergent-barrier", {"shared loops (k)"}));
}

TEST_F(Proofs, ValuesStayInTheirScopes) {
  const Tensor p = tile("p", Memory::private_);
  const Tensor u = tile("u", Memory::local);
  EXPECT_TRUE(
      says(check({make_spread({k}, {store(p, k, 0)}), result(p(0))}), "memory-scope", {"'p'", "another thread"}));
  EXPECT_TRUE(says(check({make_spread({k}, {store(u, k, t)}), result(0)}), "memory-scope", {"thread loop 't'"}));
  EXPECT_TRUE(says(check({store(in, t, 0), result(0)}), "memory-scope", {"writes 'in'"}));
  EXPECT_TRUE(says(check({result(out(0, 0))}), "memory-scope", {"reads 'out'"}));
}

TEST_F(Proofs, LimitsNameTheFigureAndTheField) {
  const Tensor u = tile("u", Memory::local);
  const Tensor p = tile("p", Memory::private_);
  const Tensor c = tile("c", Memory::constant);
  const Block body{store(u, t, c(t)), store(p, 0, in(t)), result(u(t) + p(0))};
  EXPECT_PROVED(check(body));
  const auto under = [&](const Target& lower) {
    target = lower;
    kernel.signature = derive_signature(kernel, target);
    return check(body);
  };
  EXPECT_TRUE(says(under({.max_threads = 15}), "device-limit", {"'out' needs 16 threads", "allows 15", "max_threads"}));
  EXPECT_TRUE(says(under({.local_bytes = 63}), "device-limit", {"64 bytes of local", "'u' takes 64", "local_bytes"}));
  EXPECT_TRUE(says(under({.private_bytes = 63}), "device-limit", {"'p' takes 64", "private_bytes"}));
  EXPECT_TRUE(says(under({.constant_bytes = 63}), "device-limit", {"'c' takes 64", "constant_bytes"}));
  EXPECT_TRUE(says(under({.max_constant_arguments = 0}), "device-limit", {"max_constant_arguments"}));
  EXPECT_TRUE(says(under({.max_arguments = 2}), "device-limit", {"3 kernel arguments", "max_arguments"}));
}

}  // namespace
}  // namespace weft::ir
