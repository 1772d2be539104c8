#include "runtime/executable.h"

#include <utility>

#include "runtime/cpu/backend.h"
#include "runtime/opencl/backend.h"

namespace weft::runtime {
namespace {

std::unique_ptr<Backend> load_backend(std::shared_ptr<Context> context, Plan plan, const LoadOptions& options) {
  validate(plan);
  const auto load = plan.is_for_cpu() ? load_on_cpu : load_on_opencl;
  return load(std::move(context), std::move(plan), options);
}

}  // namespace

Executable::Executable(std::shared_ptr<Context> context, Plan plan, const LoadOptions& options)
    : backend_(load_backend(std::move(context), std::move(plan), options)), checked_(backend_->plan()) {}

void Executable::run(const Arguments& arguments) {
  report_queued_runs();
  bind(arguments);
  backend_->run();
}

void Executable::enqueue(const Arguments& arguments) {
  report_queued_runs();
  bind(arguments);
  backend_->enqueue();
}

void Executable::bind(const Arguments& arguments) {
  is_bound_ = false;
  checked_.read(plan(), arguments);
  backend_->bind(checked_);
  is_bound_ = true;
}

Backend& Executable::bound() const {
  if (!is_bound_) throw Error(WEFT_INVALID_ARGUMENT, "'" + plan().name + "' has no arguments bound");
  return *backend_;
}

}  // namespace weft::runtime
