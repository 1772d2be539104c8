// Farms on a real nats-server, which each test starts on a loopback port of the system's choosing.
#include "worker/farm.h"

#include <gmock/gmock.h>

#include <chrono>
#include <csignal>
#include <future>
#include <list>
#include <thread>

#include "tests/runtime/sample_plan.h"
#include "tests/support/nats_server.h"
#include "worker/client.h"
#include "worker/protocol.h"

namespace weft::worker {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;
using namespace weft::testing;

class Farm : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!NatsServer::is_installed()) GTEST_SKIP() << "needs nats-server";
    server.emplace();
    address = {server->url(), "board"};
  }

  void start_worker() {
    workers.emplace_back(shell_word(WEFT_WORKER) + " --farm " + address.url + " --key " + address.key);
    workers.back().wait_for("serving the key");
  }

  /// Loads, runs and checks a plan whose constant needs several of the server's messages.
  static void trial(Client& client, float gain) {
    runtime::Plan plan = sample_plan();
    plan.constants[0] = blob_of(ramp(100, 1, 1 << 20));
    const PlanId id = client.load(plan, {.inputs = {{blob_of(ramp(0, 1))}}, .scalars = {double{gain}}}, 120);
    client.run(id, 120);
    EXPECT_EQ(*client.outputs(id, 120)[0], *blob_of(sample_result(gain)));
    client.unload(id);
  }

  std::optional<NatsServer> server;
  std::list<BackgroundProcess> workers;
  FarmAddress address;
};

TEST_F(Farm, TrialsGoOnAfterAWorkerIsKilledAndTheServerRestarts) {
  std::vector<Client> clients;
  for (int i = 0; i < 3; ++i) start_worker();
  for (int i = 0; i < 3; ++i) trial(clients.emplace_back(farm(address)), 1);

  const auto losses_in_a_round = [&](float gain) {
    int losses = 0;
    for (Client& client : clients) {
      try {
        trial(client, gain);
      } catch (const WorkerLost& lost) {
        EXPECT_EQ(lost.cause, WorkerLost::Cause::disconnect);
        ++losses;
        trial(client, gain);
      }
    }
    return losses;
  };
  workers.pop_front();
  EXPECT_EQ(losses_in_a_round(2), 1) << "each client had a worker of its own";
  EXPECT_EQ(losses_in_a_round(3), 0) << "two of them now share one";
  server->restart();
  EXPECT_EQ(losses_in_a_round(4), 3);
}

TEST_F(Farm, TuningEndsWithCorrectRecordsThoughAWorkerDiesAndTheServerRestarts) {
  for (int i = 0; i < 3; ++i) start_worker();
  const TemporaryFolder folder;
  const std::string records = shell_word(folder / "records.jsonl");
  const std::string common = " op:matmul,m=32,n=32,k=32 --farm " + address.url + " --key board ";
  auto tuning = std::async(std::launch::async, shell,
                           shell_word(WEFT_AUTOSCHED) + common + "--jobs 3 --trials 12 --time 300s -o " + records);
  const auto recorded = [&] { return std::stoi(shell("cat " + records + " 2>/dev/null | wc -l").output); };
  while (recorded() < 2 && tuning.wait_for(50ms) == std::future_status::timeout) continue;
  workers.pop_front();
  server->restart();
  const int before = recorded();

  const ShellResult tuned = tuning.get();
  ASSERT_EQ(tuned.status, 0) << tuned.output;
  EXPECT_GT(recorded(), before + 3) << tuned.output;
  EXPECT_THAT(shell("cat " + records).output, Not(HasSubstr("failure"))) << "the lost trials are run again";
  const ShellResult checked =
      shell(shell_word(WEFT_PROGRAM) + " run" + common + "--check --strict --schedules " + records);
  EXPECT_EQ(checked.status, 0) << checked.output;
}

TEST_F(Farm, LargeRepliesAndABackendsFailureReachTheClient) {
  const auto with_backend = [&](const std::string& command, const std::function<void(Carrier&)>& use) {
    std::atomic<bool> stop{false};
    const std::jthread worker([&] { serve_farm(address, remote_command(command), stop, [](const std::string&) {}); });
    EXPECT_NO_THROW(use(*farm(address)()));
    stop = true;
  };
  const runtime::Bytes large = make_message(blob_of(ramp(0, 1, 1 << 20)));
  with_backend("exec cat", [&](Carrier& carrier) { EXPECT_TRUE(carrier.exchange(large, 60) == large); });
  with_backend("exec sleep 60", [](Carrier& carrier) {
    EXPECT_THAT([&] { carrier.exchange(make_message(), 0.7); },
                ThrowsMessage<WorkerLost>(HasSubstr("no reply in 0.7 s")));
  });
}

TEST_F(Farm, ASleepingWorkerHidesNoOther) {
  for (int i = 0; i < 3; ++i) start_worker();
  const auto sleeper = std::next(workers.begin(), 2);
  // With every worker taken, each further client must find one that is awake.
  std::vector<Client> clients;
  for (int i = 0; i < 3; ++i) clients.emplace_back(farm(address), "cpu").device();
  for (auto worker = workers.begin(); worker != sleeper; ++worker) kill(worker->pid(), SIGSTOP);
  for (int i = 0; i < 8; ++i) EXPECT_NO_THROW(farm(address)());

  kill(sleeper->pid(), SIGSTOP);
  EXPECT_THAT([&] { farm(address)(); }, ThrowsMessage<runtime::Error>(HasSubstr("none answers")));
}

TEST_F(Farm, ACertificateDemandsTlsAndAFailureHasItsCause) {
  const TemporaryFolder folder;
  const auto in_folder = [&](const std::string& command) {
    return shell("cd " + shell_word(folder.path()) + " && " + command);
  };
  for (const auto& [name, host] : {std::pair{"ours", "IP:127.0.0.1"}, {"other", "DNS:other.invalid"}}) {
    const ShellResult made =
        in_folder(std::string("n=") + name +
                  "; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$n "
                  "-keyout $n.key -out $n.pem -addext subjectAltName=" +
                  host);
    ASSERT_EQ(made.status, 0) << made.output;
  }
  const auto with_tls = [&](const std::string& name) {
    return "--tls --tlscert " + shell_word(folder / name) + ".pem --tlskey " + shell_word(folder / name) + ".key";
  };
  const NatsServer secure(with_tls("ours")), misnamed(with_tls("other"));
  const NatsServer verifying(with_tls("ours") + " --tlsverify --tlscacert " + shell_word(folder / "ours.pem"));
  const std::string worker = shell_word(WEFT_WORKER) + " --device cpu --key board --farm ";
  const auto failure = [&](const std::string& settings, const NatsServer& to) {
    const ShellResult result = in_folder(settings + " timeout 60 " + worker + to.url());
    EXPECT_EQ(result.status, 3) << result.output;
    EXPECT_THAT(result.output, Not(HasSubstr("secret")));
    return result.output;
  };
  EXPECT_THAT(failure("NATS_CA=ours.pem", *server), HasSubstr("offers no TLS"));
  EXPECT_THAT(failure("NATS_CERT=ours.pem NATS_KEY=ours.key", *server), HasSubstr("offers no TLS"));
  EXPECT_THAT(failure("NATS_CA=other.pem", secure), HasSubstr("signed certificate"));
  EXPECT_THAT(failure("NATS_CA=other.pem", misnamed), HasSubstr("mismatch"));
  EXPECT_THAT(failure("NATS_CA=absent.pem", secure), HasSubstr("absent.pem"));
  EXPECT_THAT(failure("NATS_CA=ours.pem", verifying), HasSubstr("NATS_CERT"));
  BackgroundProcess joined("env -C " + shell_word(folder.path()) +
                           " NATS_CA=ours.pem NATS_CERT=ours.pem NATS_KEY=ours.key " + worker + verifying.url());
  EXPECT_NO_THROW(joined.wait_for("serving the key"));
}

TEST_F(Farm, WrongCredentialsAndAnAbsentKeyAreClearWithinSeconds) {
  const auto start = std::chrono::steady_clock::now();
  EXPECT_THAT([&] { Client(farm({server->url("guess"), "board"})).device(); },
              ThrowsMessage<runtime::Error>(AllOf(HasSubstr("refused the credentials"), Not(HasSubstr("guess")))));
  EXPECT_THAT([&] { Client(farm(address)).device(); },
              ThrowsMessage<runtime::Error>(HasSubstr("no worker for the key 'board'")));
  EXPECT_THAT([&] { farm({address.url, "a.>"}); }, ThrowsMessage<runtime::Error>(HasSubstr("key of letters")));
  EXPECT_LT(std::chrono::steady_clock::now() - start, 10s);
}

}  // namespace
}  // namespace weft::worker
