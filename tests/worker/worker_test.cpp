#include <gmock/gmock.h>

#include <chrono>
#include <cmath>
#include <csignal>
#include <fstream>

#include "tests/runtime/growing_plan.h"
#include "tests/support/system.h"
#include "worker/client.h"

namespace weft::worker {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::Gt;
using ::testing::HasSubstr;
using ::testing::SizeIs;
using ::testing::ThrowsMessage;
using namespace weft::testing;

constexpr double patience = 120;
constexpr DLDataType f32{kDLFloat, 32, 1};

struct Traffic {
  int connections = 0;
  size_t last_request_bytes = 0;
};

class CountingCarrier : public Carrier {
 public:
  explicit CountingCarrier(Traffic& traffic) : traffic_(traffic) { ++traffic.connections; }

  runtime::Bytes exchange(std::span<const std::byte> request, double timeout_seconds) override {
    traffic_.last_request_bytes = request.size();
    return inner_->exchange(request, timeout_seconds);
  }

 private:
  Traffic& traffic_;
  std::unique_ptr<Carrier> inner_ = child_process({WEFT_WORKER})();
};

WorkerLost loss_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const WorkerLost& lost) {
    return lost;
  }
  throw std::logic_error("the worker was not lost");
}

class Worker : public ::testing::Test {
 protected:
  Traffic traffic;
  Client client{[this] { return std::make_unique<CountingCarrier>(traffic); }};
  runtime::Plan plan = sample_plan();
  Job job{.inputs = {{blob_of(ramp(0, 1))}}, .scalars = {2.0}};
  std::vector<runtime::Blob> expected{blob_of(sample_result(2))};
};

TEST_F(Worker, RunsTimesAndCompares) {
  EXPECT_EQ(client.device().extensions, runtime::select_device().extensions);
  const PlanId id = client.load(plan, job, patience);
  EXPECT_EQ(client.compare(id, expected, patience)[0].unequal, sample_size) << "outputs start poisoned";
  EXPECT_THAT(client.time_launches(id, {}, patience), AllOf(SizeIs(2), Each(Gt(0))));
  EXPECT_THAT(client.time_runs(id, {.runs = 4}, patience), AllOf(SizeIs(4), Each(Gt(0))));
  EXPECT_EQ(client.compare(id, expected, patience)[0].unequal, 0);
  EXPECT_EQ(*client.outputs(id, patience)[0], *expected[0]);
  client.unload(id);
  EXPECT_THAT([&] { client.run(id, patience); }, ThrowsMessage<runtime::Error>(HasSubstr("unloaded")));

  plan.kernels[1].groups = 1;
  const PlanId skipper = client.load(plan, job, patience);
  client.run(skipper, patience);
  const Difference difference = client.compare(skipper, expected, patience)[0];
  EXPECT_EQ(std::tuple(difference.unequal, difference.worst_index, difference.max_error), std::tuple(64, 64, INFINITY));
}

TEST_F(Worker, SendsEachBlobOnceAndMakesSeededInputsItself) {
  plan.constants[0] = blob_of(ramp(0, 0, 1 << 20));
  job = {.inputs = {{.seed = 7}}, .scalars = {1.0}};
  client.load(plan, job, patience);
  EXPECT_GT(traffic.last_request_bytes, 4 << 20);
  plan.constants[0] = blob_of(ramp(0, 0, 1 << 20));
  const PlanId id = client.load(plan, job, patience);
  EXPECT_LT(traffic.last_request_bytes, 4096);
  client.run(id, patience);
  EXPECT_EQ(*client.outputs(id, patience)[0], seeded_data(plan.inputs[0], 7));
}

TEST_F(Worker, TakesShapesAndKeepsStateFromCallToCall) {
  plan = growing_plan();
  const auto rows = [](const std::vector<float>& values) {
    return Input{.data = blob_of(values), .shape = runtime::Shape{2, std::ssize(values) / 2}};
  };
  const PlanId id = client.load(plan, {.inputs = {rows({1, 2})}, .state = std::vector{rows({10, 20})}}, patience);
  const auto totals = [&] {
    client.time_runs(id, {.runs = 2}, patience);
    return *client.outputs(id, patience)[0];
  };
  EXPECT_EQ(totals(), *blob_of({111, 122}));
  client.next_call(id, {.inputs = {rows({3, 4, 5, 6})}}, patience);
  EXPECT_EQ(totals(), *blob_of({118, 133}));
  EXPECT_EQ(client.lengths(id, plan, patience).shape(plan.outputs[1]), (runtime::Shape{2, 2}));
  EXPECT_EQ(*client.state(id, patience)[0].data, *blob_of({10, 1, 3, 4, 20, 2, 5, 6}));

  const Job longest{.inputs = {{.seed = 1}}};
  EXPECT_THAT([&] { client.next_call(id, longest, patience); }, ThrowsMessage<runtime::Error>(HasSubstr("of 8")));
  client.next_call(id, {.inputs = {rows({1, 2})}, .state = std::vector<Input>()}, patience);
  EXPECT_EQ(totals(), *blob_of({101, 102}));
}

TEST_F(Worker, GivesAnOutputAtItsComputedLength) {
  plan = filtering_plan();
  const PlanId id = client.load(plan, {.inputs = {{blob_of({3, -1, 4, 5})}}, .scalars = {int64_t{3}}}, patience);
  client.run(id, patience);
  EXPECT_EQ(client.lengths(id, plan, patience).shape(plan.outputs[0]), runtime::Shape{2});
  EXPECT_EQ(client.compare(id, {blob_of({3, 4})}, patience)[0].unequal, 0);
}

TEST_F(Worker, PassesErrorsOnAndGoesOn) {
  runtime::Plan wide = plan;
  wide.kernels[0].threads = 1 << 20;
  EXPECT_THROW(client.load(wide, job, patience), runtime::GroupSizeError);
  runtime::Plan broken = plan;
  broken.kernels[0].source = "nonsense";
  EXPECT_THAT([&] { client.load(broken, job, patience); }, ThrowsMessage<runtime::Error>(HasSubstr("kernel 'scale'")));
  EXPECT_THAT([&] { client.load(plan, {.inputs = {{blob_of({1})}}, .scalars = {2.0}}, patience); },
              ThrowsMessage<runtime::Error>(HasSubstr("input 'image' of 'sample' takes 512 bytes, but was given 4")));
  EXPECT_GT(client.run(client.load(plan, job, patience), patience), 0);
  EXPECT_EQ(traffic.connections, 1);
}

TEST_F(Worker, IsStoppedAtItsDeadlineAndReplaced) {
  if (client.device().kind != runtime::DeviceKind::cpu) GTEST_SKIP() << "an endless kernel could freeze a display";
  runtime::Plan endless = plan;
  endless.kernels[1].source =
      "__kernel void shift(__global int* a, ulong at, __global int* b, __global volatile int* c) { for (;;) *c = 1; }";
  const PlanId id = client.load(endless, job, patience);
  const auto start = std::chrono::steady_clock::now();
  EXPECT_EQ(loss_of([&] { client.run(id, 0.5); }).cause, WorkerLost::Cause::hang);
  EXPECT_LT(std::chrono::steady_clock::now() - start, std::chrono::seconds(10));
  client.unload(id);

  const PlanId next = client.load(plan, job, patience);
  client.run(next, patience);
  EXPECT_EQ(client.compare(next, expected, patience)[0].unequal, 0);
  EXPECT_EQ(traffic.connections, 2);
}

TEST(Carrier, TellsACrashFromADisconnect) {
  const WorkerLost crash =
      loss_of([] { Client(remote_command("ulimit -c 0; echo farewell >&2; kill -ABRT $$")).device(); });
  EXPECT_EQ(crash.cause, WorkerLost::Cause::crash);
  EXPECT_THAT(crash.what(), AllOf(HasSubstr("signal 6"), HasSubstr("farewell")));

  const WorkerLost absent = loss_of([] { Client(remote_command("no-such-worker")).device(); });
  EXPECT_EQ(absent.cause, WorkerLost::Cause::disconnect);
  EXPECT_THAT(absent.what(), AllOf(HasSubstr("exit status 127"), HasSubstr("not found")));

  EXPECT_THAT(loss_of([] { Client(child_process({"no-such-worker"})).device(); }).what(), HasSubstr("cannot start"));
  EXPECT_EQ(loss_of([] { Client(remote_command("exec sleep 60"), "", 0.1).device(); }).cause, WorkerLost::Cause::hang);
}

/// Starts a worker through `command`, which finds it in $worker. Sends it the signal once it has answered.
WorkerLost loss_after(int signal, const std::string& command, int silence_seconds = silence_limit_seconds) {
  const TemporaryFolder folder;
  std::ofstream(folder / "worker") << "ulimit -c 0; echo $$ >pid; exec " << shell_word(WEFT_WORKER);
  Client client(remote_command("cd " + shell_word(folder.path()) + "; worker='sh worker'; " + command, silence_seconds),
                "cpu");
  client.device();
  int pid = 0;
  std::ifstream(folder / "pid") >> pid;
  if (pid <= 0 || kill(pid, signal) != 0) throw std::logic_error("the worker left no process id");
  return loss_of([&] { client.load(sample_plan(), {}, patience); });
}

TEST(Carrier, TellsACrashFromADisconnectThoughSshGivesOneStatus) {
  const WorkerLost announced = loss_after(SIGSEGV, "$worker; exit 255");
  EXPECT_EQ(announced.cause, WorkerLost::Cause::crash);
  EXPECT_THAT(announced.what(), HasSubstr("crashed with signal"));
  const std::string mock = "mock_ssh() { $worker; echo \"$1\" >&2; exit 255; }; mock_ssh ";
  EXPECT_EQ(loss_after(SIGKILL, mock).cause, WorkerLost::Cause::crash);
  EXPECT_EQ(loss_after(SIGKILL, mock + "'Connection to board closed by remote host.'").cause,
            WorkerLost::Cause::disconnect);
  EXPECT_EQ(loss_of([] { Client(remote_command("mock_ssh() { exit 255; }; mock_ssh")).device(); }).cause,
            WorkerLost::Cause::disconnect);
}

TEST(Carrier, GivesUpOnAStalledWorkerButNotOnABusyOne) {
  EXPECT_THAT(loss_after(SIGSTOP, "exec $worker", 1).what(), HasSubstr("no sign of life for 1 s"));
  // This request never ends, as its first bytes alone are sent until the worker has shown that it lives.
  const TemporaryFolder folder;
  const ShellResult busy = shell("cd " + shell_word(folder.path()) +
                                 "; (printf WEFT; for i in $(seq 600); do [ -s out ] || sleep 0.1; done) | " +
                                 shell_word(WEFT_WORKER) + " >out; head -c 1 out");
  EXPECT_EQ(busy.output, "\n");
}

TEST(Carrier, SkipsALoginBannerAndReportsAWrongDevice) {
  const Connector connector = remote_command("echo Welcome to the board; cat | " + shell_word(WEFT_WORKER));
  EXPECT_EQ(Client(connector).device().name, runtime::select_device().name);
  EXPECT_THAT([&] { Client(connector, "no such device").device(); },
              ThrowsMessage<runtime::Error>(HasSubstr("no device matches 'no such device'")));
}

TEST(Carrier, NamesAWorkerOfAnotherVersion) {
  const std::string header = R"(WEFTMESG\143\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0)";
  EXPECT_THAT(loss_of([&] { Client(remote_command("printf '" + header + "'; cat >/dev/null")).device(); }).what(),
              HasSubstr("format version 99"));
}

TEST(TensorData, SeededValuesCoverTheirRangeAndDependOnTheSeed) {
  for (const auto& [type, largest] : {std::pair{f32, 1.0},
                                      {{kDLFloat, 16, 1}, 1},
                                      {{kDLInt, 32, 1}, 128},
                                      {{kDLUInt, 8, 1}, 255},
                                      {runtime::bool_type, 1}}) {
    const runtime::TensorInfo tensor{"x", type, {4096}};
    const Difference difference = compare_data(type, seeded_data(tensor, 1), seeded_data(tensor, 2));
    EXPECT_GT(difference.unequal, 1900);
    EXPECT_LE(difference.max_expected, largest);
    EXPECT_GT(difference.max_expected, 0.99 * largest);
  }
}

TEST(TensorData, ComparisonSeesEveryDifference) {
  const Difference floats =
      compare_data(f32, *blob_of({3, 5, NAN, INFINITY, -0.0F}), *blob_of({3, 4, NAN, INFINITY, 0}));
  EXPECT_EQ(std::tuple(floats.unequal, floats.max_error, floats.worst_index, floats.max_expected),
            std::tuple(1, 1, 1, 4));
  EXPECT_DOUBLE_EQ(floats.relative_l2_error, 0.2);
  EXPECT_EQ(compare_data(f32, *blob_of({NAN}), *blob_of({1})).relative_l2_error, INFINITY);
  const int64_t large[] = {INT64_MAX, INT64_MAX - 1};
  const auto bytes = std::as_bytes(std::span(large));
  EXPECT_EQ(compare_data({kDLInt, 64, 1}, bytes.first(8), bytes.last(8)).max_error, 1);
}

}  // namespace
}  // namespace weft::worker
