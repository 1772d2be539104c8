// weft-worker: runs and times the plans that a client sends over stdin, and answers on stdout.
#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "worker/allocator.h"
#include "worker/client.h"
#include "worker/farm.h"
#include "worker/protocol.h"
#include "worker/session.h"

namespace {

constexpr const char* usage = R"(usage: weft-worker [--device INDEX|TEXT] [--farm URL --key KEY]

Runs and times plans for weft and autosched, which speak to it over its stdin and stdout:
  weft bench model.tflite --remote 'ssh board weft-worker'
With --farm it takes them from a NATS server instead, from clients that give the same key.

It runs whatever kernels it is sent, and never listens on a port.
)";

/// A client that gives up on a hung kernel closes the connection. Over ssh, nothing else would end this process.
void exit_when_abandoned() {
  pollfd input{STDIN_FILENO, POLLRDHUP};
  while (poll(&input, 1, -1) < 0 && errno == EINTR) continue;
  sleep(1);
  _exit(0);
}

bool write_all(int descriptor, std::span<const std::byte> data) {
  while (!data.empty()) {
    const ssize_t count = write(descriptor, data.data(), data.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) data = data.subspan(count);
  }
  return true;
}

/// Says which signal ends the process, and then lets it take its course.
void announce_crashes() {
  static struct sigaction earlier[NSIG];
  struct sigaction action{};
  action.sa_handler = [](int signal) {
    char number[8];
    char* end = std::to_chars(number, number + 4, signal).ptr;
    *end++ = '\n';
    write_all(STDERR_FILENO, std::as_bytes(std::span(weft::worker::crash_announcement)));
    write_all(STDERR_FILENO, std::as_bytes(std::span(number, end)));
    sigaction(signal, &earlier[signal], nullptr);
    raise(signal);
  };
  for (const int signal : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP})
    sigaction(signal, &action, &earlier[signal]);
}

/// The stream of replies. While a request takes long, it carries a byte every second, which the client skips.
class Replies {
 public:
  explicit Replies(int descriptor) : descriptor_(descriptor) {}

  void note_request() { is_owed_ = true; }

  bool send(std::span<const std::byte> reply) {
    const std::lock_guard lock(mutex_);
    is_owed_ = was_owed_ = false;
    return write_all(descriptor_, reply);
  }

  [[noreturn]] void pulse_forever() {
    constexpr std::byte pulse[] = {std::byte{'\n'}};
    for (;; sleep(1)) {
      const std::lock_guard lock(mutex_);
      if (was_owed_) write_all(descriptor_, pulse);
      was_owed_ = is_owed_;
    }
  }

 private:
  int descriptor_;
  std::mutex mutex_;
  std::atomic<bool> is_owed_ = false;
  bool was_owed_ = false;  // a second ago
};

int serve_stdio(const std::string& device) {
  // What a driver prints must not land among the replies.
  const auto replies = std::make_shared<Replies>(dup(STDOUT_FILENO));
  dup2(STDERR_FILENO, STDOUT_FILENO);
  announce_crashes();
  std::thread(exit_when_abandoned).detach();
  std::thread([replies] { replies->pulse_forever(); }).detach();

  weft::worker::Session session(device);
  weft::worker::MessageStream requests;
  while (requests.read_from(STDIN_FILENO)) {
    replies->note_request();
    while (const auto request = requests.take_message()) {
      if (!replies->send(session.answer(*request))) return 3;
    }
  }
  return 0;
}

int serve_nats(const weft::worker::FarmAddress& address, const std::string& device, const char* self) {
  const auto backend = weft::worker::child_process({self, "--device", device});
  // Now, so that a worker without a device never joins.
  std::fprintf(stderr, "weft-worker: using %s\n", weft::worker::Client(backend).device().name.c_str());
  const std::atomic<bool> never{false};
  serve_farm(address, backend, never,
             [](const std::string& line) { std::fprintf(stderr, "weft-worker: %s\n", line.c_str()); });
  return 0;
}

int refuse(const std::string& fault) {
  std::fprintf(stderr, "weft-worker: %s\n%s", fault.c_str(), usage);
  return 2;
}

}  // namespace

int main(int argc, char** argv) try {
  weft::worker::reuse_freed_memory();
  std::string device;
  weft::worker::FarmAddress farm;
  for (int i = 1; i < argc; ++i) {
    const std::string flag = argv[i];
    if (flag == "--help" || flag == "-h") {
      std::fputs(usage, stdout);
      return 0;
    }
    std::string* value = flag == "--device" ? &device
                         : flag == "--farm" ? &farm.url
                         : flag == "--key"  ? &farm.key
                                            : nullptr;
    if (!value || i + 1 == argc) return refuse("'" + flag + "' is unknown or lacks its value");
    *value = argv[++i];
  }
  if (!farm.url.empty() || !farm.key.empty()) return serve_nats(farm, device, argv[0]);
  if (isatty(STDIN_FILENO))
    return refuse("stdin is a terminal, which would garble its messages (use ssh -T or adb shell -T)");
  return serve_stdio(device);
} catch (const weft::runtime::Error& error) {
  std::fprintf(stderr, "weft-worker: %s\n", error.what());
  return error.is_device_failure() ? 3 : 2;
}
