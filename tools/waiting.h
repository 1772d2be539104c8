// Tells the user when a device takes long.
#pragma once

#include "worker/carrier.h"

namespace weft::tools {

/// The same connections, with a note on stderr once a request has taken `first_seconds`, and at each doubling of that.
worker::Connector with_waiting_notes(worker::Connector connector, double first_seconds = 10);

}  // namespace weft::tools
