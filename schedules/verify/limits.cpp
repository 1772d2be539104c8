#include <algorithm>

#include "dsl/error.h"
#include "schedules/lower/signature.h"
#include "schedules/verify/accesses.h"
#include "schedules/verify/verify.h"

namespace weft::ir {
namespace {

std::vector<const KernelBuffer*> largest_first(const Kernel& kernel, Memory memory) {
  std::vector<const KernelBuffer*> buffers;
  for (const KernelBuffer& buffer : kernel.buffers) {
    if (buffer.memory == memory) buffers.push_back(&buffer);
  }
  std::ranges::stable_sort(buffers, std::greater{}, &KernelBuffer::bytes);
  return buffers;
}

std::vector<std::string> size_notes(const std::vector<const KernelBuffer*>& buffers) {
  constexpr std::size_t most_shown = 3;
  std::vector<std::string> notes;
  for (std::size_t i = 0; i < std::min(buffers.size(), most_shown); ++i) {
    const KernelBuffer& buffer = *buffers[i];
    notes.push_back(fmt::format("'{}' takes {} bytes ({} {})", proof::name_of(buffer), buffer.bytes(),
                                shape_text(buffer.tensor.shape()), to_string(buffer.tensor.type())));
  }
  return notes;
}

}  // namespace

void check_limits(const Kernel& kernel, const Target& target) {
  const auto refuse = [&](std::int64_t needed, const char* what, std::int64_t limit, const char* field,
                          std::vector<std::string> notes) {
    notes.push_back(fmt::format("the limit is the field '{}' of the target's profile", field));
    fail("device-limit", kernel.root->where,
         fmt::format("stage '{}' needs {} {}, but target '{}' allows {}", kernel.root.name(), needed, what, target.name,
                     limit),
         std::move(notes));
  };

  if (kernel.thread_count() > target.max_threads) {
    refuse(kernel.thread_count(), "threads in a group", target.max_threads, "max_threads",
           {fmt::format("its thread loops ({}) are {}", names_of(kernel.threads),
                        shape_text(extents_of(kernel.threads)))});
  }
  if (const std::int64_t room = std::max(target.local_bytes, target.extended_local_bytes);
      kernel.local_bytes() > room) {
    refuse(kernel.local_bytes(), "bytes of local memory", room,
           room > target.local_bytes ? "extended_local_bytes" : "local_bytes",
           size_notes(largest_first(kernel, Memory::local)));
  }

  const std::vector<const KernelBuffer*> privates = largest_first(kernel, Memory::private_);
  std::int64_t private_bytes = 0;
  for (const KernelBuffer* buffer : privates) private_bytes += buffer->bytes();
  if (private_bytes > target.private_bytes) {
    refuse(private_bytes, "bytes of private memory", target.private_bytes, "private_bytes", size_notes(privates));
  }

  const std::vector<const KernelBuffer*> constants = largest_first(kernel, Memory::constant);
  if (!constants.empty() && constants[0]->bytes() > target.constant_bytes) {
    refuse(constants[0]->bytes(), "bytes in one constant buffer", target.constant_bytes, "constant_bytes",
           size_notes(constants));
  }
  if (std::ssize(constants) > target.max_constant_arguments) {
    refuse(std::ssize(constants), "constant buffers", target.max_constant_arguments, "max_constant_arguments",
           size_notes(constants));
  }

  std::int64_t arguments = 0;
  for (const Parameter& parameter : kernel.signature) arguments += argument_count(parameter.kind);
  const std::int64_t buffers = std::ranges::count_if(kernel.signature, &Parameter::is_storage);
  if (arguments > target.max_arguments) {
    refuse(arguments, "kernel arguments", target.max_arguments, "max_arguments",
           {fmt::format("{} are tensors and {} are scalars or offsets", buffers, arguments - buffers)});
  }
}

}  // namespace weft::ir
