#include "runtime/cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string>

#include "runtime/error.h"

namespace weft::runtime {
namespace {

Pages map_pages(uint64_t bytes, const char* what) {
  const auto size = static_cast<size_t>(std::max<uint64_t>(bytes, 1));
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    throw Error(WEFT_OUT_OF_MEMORY, "cannot allocate " + std::to_string(bytes) + " bytes for " + what);
  }
  return {static_cast<std::byte*>(start), {size}};
}

}  // namespace

void Unmap::operator()(std::byte* start) const { munmap(start, bytes); }

Pages map_data(uint64_t bytes, const char* what) {
  Pages pages = map_pages(bytes, what);
  // Only advice. A network streams through more small pages than the processor keeps addresses for.
  madvise(pages.get(), pages.get_deleter().bytes, MADV_HUGEPAGE);
  return pages;
}

Pages map_code(const Plan& plan) {
  const Bytes& code = plan.code;
  if (std::ranges::any_of(plan.kernels, [&](const Kernel& kernel) { return kernel.entry >= code.size(); })) {
    throw Error(WEFT_INVALID_PLAN, "the plan is invalid: '" + plan.name + "' lacks the code of a kernel");
  }
  Pages pages = map_pages(code.size(), "machine code");
  std::ranges::copy(code, pages.get());
  char* start = reinterpret_cast<char*>(pages.get());
  __builtin___clear_cache(start, start + code.size());
  if (mprotect(start, pages.get_deleter().bytes, PROT_READ | PROT_EXEC) != 0) {
    throw Error(WEFT_UNSUPPORTED_DEVICE, "this process may not run the machine code of '" + plan.name + "' (" +
                                             std::strerror(errno) + "). Link it in as a kernel library instead");
  }
  return pages;
}

}  // namespace weft::runtime
