// Takes the place of farm.cpp in a build without NATS.
#include "worker/farm.h"

namespace weft::worker {

Connector farm(const FarmAddress&) {
  throw runtime::Error(WEFT_INVALID_ARGUMENT,
                       "this Weft was built without farms: install libnats-dev and configure with -DWEFT_WITH_NATS=ON");
}

void serve_farm(const FarmAddress& address, const Connector&, const std::atomic<bool>&,
                const std::function<void(const std::string&)>&) {
  farm(address);
}

}  // namespace weft::worker
