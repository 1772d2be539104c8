#include <gmock/gmock.h>

#include "codegen/plan/library_file.h"
#include "tests/fuzz/seeds.h"
#include "tests/support/opencl_shim.h"
#include "weft/compile.h"

namespace weft {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Jitting : public ::testing::Test {
 protected:
  Schedule with_threads(int threads) const {
    Schedule s{pipeline};
    const auto [outer, inner] = s[out].split(i, threads);
    s[out].bind_groups({outer}).bind_threads({inner});
    return s;
  }

  Axis i{"i", 256};
  Tensor in = placeholder("in", i32, {256});
  Param offset{"offset", i32, -5, 5};
  Tensor out = compute("out", {i}, in(i) + offset);
  Pipeline pipeline{"shift", {in}, {out}, {offset}};
  std::vector<Buffer> inputs = random_inputs(pipeline);
};

TEST_F(Jitting, RunsTimesAndNamesABadArgument) {
  Jit run{with_threads(64)};
  EXPECT_TRUE(run(inputs, {-5}) == evaluate(pipeline, inputs, {-5}));
  EXPECT_GT(run.time(inputs, {1}), 0);
  EXPECT_THAT([&] { run({Buffer(f32, {255})}, {0}); },
              ThrowsMessage<Error>(HasSubstr("input 'in' of 'shift' must be 256 int32, but is 255 float32")));
  EXPECT_THAT([&] { run(inputs); }, ThrowsMessage<Error>(HasSubstr("takes 1 scalar")));
  for (const double bad : {6.0, 0.5, 4294967296.0}) {
    EXPECT_THAT([&] { run(inputs, {bad}); }, ThrowsMessage<Error>(HasSubstr("scalar 'offset'")));
  }
}

// So large that the allocator unmaps it when it is freed.
TEST(Timing, KeepsTheOutputsThatACpuWrites) {
  const Axis i{"i", 1 << 24};
  const Tensor out = compute("out", {i}, i);
  Schedule s{Pipeline{"count", {}, {out}}};
  EXPECT_GT(Jit{compile(s, Target::named("cpu"))}.time({}), 0);
}

TEST_F(Jitting, ARefusedGroupIsRescheduledUnlessTheScheduleIsFixed) {
  for (const auto& limit : {testing::Shim::Faults{.launch_threads = 64}, {.build_threads = 64}}) {
    const testing::ScopedFaults faults(limit);
    std::vector<int> tried;
    Jit run{[&](const Target& target) { return with_threads(tried.emplace_back(std::min(target.max_threads, 256))); }};
    EXPECT_TRUE(run(inputs, {2}) == evaluate(pipeline, inputs, {2}));
    EXPECT_THAT(tried, ElementsAre(256, 64));
    EXPECT_THAT([&] { Jit{with_threads(256)}(inputs, {2}); },
                ThrowsMessage<Error>(AllOf(HasSubstr("with 256 threads"), HasSubstr("max_threads to 64"))));
  }
}

TEST_F(Jitting, ALibraryFileKeepsHandSchedules) {
  const Schedule schedule = with_threads(64);
  const auto entries = codegen::library_from_json(testing::kept_as_seed(
      codegen::library_to_json({{pipeline, schedule}, {Pipeline{"plain", {in}, {out}, {offset}}}})));
  ASSERT_EQ(entries.size(), 2);
  EXPECT_EQ(compile(entries[0].schedule.value(), {}).source(), compile(schedule, {}).source());
  EXPECT_FALSE(entries[1].schedule);
}

}  // namespace
}  // namespace weft
