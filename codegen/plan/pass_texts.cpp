#include "codegen/plan/pass_texts.h"

#include "codegen/opencl/emit.h"
#include "codegen/passes/cpu_passes.h"
#include "schedules/lower/lower.h"

namespace weft::ir {

std::vector<PassText> pass_texts(const Schedule& schedule, const Tensor& root, const Target& target) {
  std::vector<PassText> texts;
  const PassObserver print = [&](const char* pass, const Kernel& kernel) {
    texts.push_back({pass, to_string(kernel)});
  };
  const Kernel kernel = lower(schedule, root, target, print);
  if (target.is_cpu()) {
    prepare_for_cpu(kernel, print);
  } else {
    opencl::prepare(kernel, target, print);
  }
  return texts;
}

}  // namespace weft::ir
