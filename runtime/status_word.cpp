#include "runtime/status_word.h"

#include "runtime/error.h"

namespace weft::runtime {

void throw_failed_check(const std::vector<std::string>& messages, uint32_t code) {
  if (code < messages.size()) throw Error(WEFT_CHECK_FAILED, messages[code]);
  throw Error(WEFT_DRIVER_ERROR, "the status word holds " + std::to_string(code) + ", which no kernel writes");
}

}  // namespace weft::runtime
