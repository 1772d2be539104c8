#include "worker/protocol.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace weft::worker {

bool MessageStream::read_from(int descriptor) {
  std::byte chunk[65536];
  const ssize_t count = read(descriptor, chunk, sizeof chunk);
  if (count > 0) append(std::span(chunk, count));
  return count > 0 || (count < 0 && (errno == EINTR || errno == EAGAIN));
}

std::optional<runtime::Bytes> MessageStream::take_message() {
  const auto magic = std::as_bytes(std::span(message_format.magic));
  const auto start = std::search(pending_.begin(), pending_.end(), magic.begin(), magic.end());
  // With no magic in sight, the last few bytes may still be the start of one.
  const auto kept = static_cast<ptrdiff_t>(std::min(pending_.size(), magic.size()));
  pending_.erase(pending_.begin(), std::min(start, pending_.end() - kept));

  constexpr size_t header = runtime::Format::header_bytes;
  if (pending_.size() < header) return std::nullopt;
  const uint64_t payload = runtime::Format::payload_bytes(pending_);
  if (pending_.size() - header < payload) {
    // Within reason, as the size may be damaged.
    pending_.reserve(header + std::min<uint64_t>(payload, 1 << 29));
    return std::nullopt;
  }
  runtime::Bytes message(pending_.begin() + static_cast<ptrdiff_t>(header + payload), pending_.end());
  message.swap(pending_);
  message.resize(header + payload);
  return message;
}

}  // namespace weft::worker
