// Farms: workers and clients that meet on a NATS server. Workers with the same key stand in for each other.
#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "worker/carrier.h"

namespace weft::worker {

/// Credentials go in the URL or in NATS_CREDS, and certificates in NATS_CA, NATS_CERT and NATS_KEY.
struct FarmAddress {
  std::string url;
  std::string key;
};

/// Each connection gets a worker of its own while any is idle, and shares one after that. A worker serves one request
/// at a time, so clients need no lock of their own to time kernels. The connector throws runtime::Error within seconds
/// if the server is absent, refuses the credentials or has no worker for the key.
Connector farm(const FarmAddress& address);

/// Serves the farm until `stop` is set, through any restart of the server. Each client gets its own connection from
/// `backend`, so that its hangs and crashes harm nobody else.
void serve_farm(const FarmAddress& address, const Connector& backend, const std::atomic<bool>& stop,
                const std::function<void(const std::string&)>& log);

}  // namespace weft::worker
