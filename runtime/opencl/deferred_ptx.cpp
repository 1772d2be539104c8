#include "runtime/opencl/deferred_ptx.h"

namespace weft::runtime {

std::string reveal_deferred_ptx(std::string_view ptx) {
  constexpr std::string_view directive = "\n.target sm_";
  const size_t target = ptx.find(directive);
  if (target == ptx.npos || !has_deferred_ptx(ptx)) return {};
  std::string text = std::string(ptx.substr(0, target + directive.size())) + "90a";
  ptx.remove_prefix(ptx.find_first_of(", \n", target + directive.size()));
  for (size_t mark; (mark = ptx.find(deferred_ptx_mark)) != ptx.npos;) {
    text += ptx.substr(0, mark);
    ptx.remove_prefix(mark + deferred_ptx_mark.size());
    if (!ptx.starts_with('.')) continue;
    const std::string_view line = ptx.substr(0, ptx.find('\n') + 1);
    text.insert(text.rfind("\n{\n") + 1, line);
    ptx.remove_prefix(line.size());
  }
  return text.append(ptx);
}

}  // namespace weft::runtime
