#pragma once

#include <optional>
#include <string>
#include <utility>

#include "tests/support/system.h"

namespace weft::testing {

/// A nats-server with a password, on a free loopback port.
class NatsServer {
 public:
  static bool is_installed() { return shell(with_sbin("which nats-server")).status == 0; }

  explicit NatsServer(std::string flags = {}) : flags_(std::move(flags)) { restart(); }

  /// On the same port.
  void restart() {
    process_.reset();
    process_.emplace(
        with_sbin("nats-server --addr 127.0.0.1 --user weft --pass secret --port " + port_ + " " + flags_));
    const std::string log = process_->wait_for("Server is ready");
    port_ = std::to_string(std::stoi(log.substr(log.find("127.0.0.1:") + 10)));
  }

  std::string url(const std::string& password = "secret") const {
    return "nats://weft:" + password + "@127.0.0.1:" + port_;
  }

 private:
  static std::string with_sbin(const std::string& command) { return "env PATH=\"$PATH:/usr/sbin\" " + command; }

  std::string flags_;
  std::string port_ = "-1";
  std::optional<BackgroundProcess> process_;
};

}  // namespace weft::testing
