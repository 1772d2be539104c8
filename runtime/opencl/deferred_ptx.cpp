#include "runtime/opencl/deferred_ptx.h"

namespace weft::runtime {

std::string reveal_deferred_ptx(std::string_view ptx) {
  constexpr std::string_view directive = "\n.target sm_";
  const size_t target = ptx.find(directive);
  if (target == ptx.npos || !has_deferred_ptx(ptx)) return {};
  std::string text = std::string(ptx.substr(0, target + directive.size())) + "90a";
  ptx.remove_prefix(ptx.find_first_of(", \n", target + directive.size()));
  for (size_t mark; (mark = ptx.find(deferred_ptx_mark)) != ptx.npos;
       ptx.remove_prefix(mark + deferred_ptx_mark.size()))
    text += ptx.substr(0, mark);
  return text.append(ptx);
}

}  // namespace weft::runtime
