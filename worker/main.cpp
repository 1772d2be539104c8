// weft-worker: runs and times the plans that a client sends over stdin, and answers on stdout.
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <string>
#include <string_view>
#include <thread>

#include "worker/protocol.h"
#include "worker/session.h"

namespace {

constexpr const char* usage = R"(usage: weft-worker [--device INDEX|TEXT]

Runs and times plans for weft and autosched, which speak to it over its stdin and stdout:
  weft bench model.tflite --remote 'ssh board weft-worker'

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

int serve_stdio(const std::string& device) {
  // What a driver prints must not land among the replies.
  const int replies = dup(STDOUT_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  std::thread(exit_when_abandoned).detach();

  weft::worker::Session session(device);
  weft::worker::MessageStream requests;
  while (requests.read_from(STDIN_FILENO)) {
    while (const auto request = requests.take_message()) {
      if (!write_all(replies, session.answer(*request))) return 3;
    }
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  std::string device;
  for (int i = 1; i < argc; ++i) {
    const std::string_view flag = argv[i];
    if (flag == "--help" || flag == "-h") {
      std::fputs(usage, stdout);
      return 0;
    }
    if (flag != "--device" || i + 1 == argc) {
      std::fprintf(stderr, "weft-worker: '%s' is unknown or lacks its value\n%s", argv[i], usage);
      return 2;
    }
    device = argv[++i];
  }
  if (isatty(STDIN_FILENO)) {
    std::fprintf(stderr,
                 "weft-worker: stdin is a terminal, which would garble its messages (use ssh -T or adb shell -T)\n%s",
                 usage);
    return 2;
  }
  return serve_stdio(device);
}
