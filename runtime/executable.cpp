#include "runtime/executable.h"

#include <algorithm>
#include <string>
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

// A failure that came to light later would be taken to have spoilt the new state.
void finish_queued_runs(Executable& executable) {
  if (!executable.plan().is_for_cpu()) executable.context().finish();
  executable.report_queued_runs();
}

}  // namespace

Executable::Executable(std::shared_ptr<Context> context, Plan plan, const LoadOptions& options)
    : backend_(load_backend(std::move(context), std::move(plan), options)),
      checked_(backend_->plan()),
      state_(*backend_),
      has_computed_lengths_(std::ranges::count(backend_->plan().lengths, Length::Source::computed, &Length::source) >
                            0) {}

void Executable::run(const Arguments& arguments) { call(arguments, &Backend::run); }

void Executable::enqueue(const Arguments& arguments) { call(arguments, &Backend::enqueue); }

void Executable::call(const Arguments& arguments, void (Backend::*start)()) {
  report_queued_runs();
  bind(arguments);
  state_.begin_run();
  if (has_computed_lengths_) {
    launch_all();
    fetch_outputs();
    if (!plan().is_for_cpu()) context().finish();
    report_failed_check();
  } else {
    (*backend_.*start)();
  }
  state_.end_run(checked_.lengths);
}

std::vector<Shape> Executable::output_shapes(std::span<const DLTensor> inputs, std::span<const Number> scalars) const {
  Lengths of_call = state_.lengths();
  read_call(plan(), inputs, scalars, state_.lengths(), of_call);
  std::vector<Shape> shapes;
  for (const TensorInfo& output : plan().outputs) shapes.push_back(of_call.room(output));
  return shapes;
}

const Lengths& Executable::lengths() const {
  bound();
  return checked_.lengths;
}

void Executable::reset_state() {
  finish_queued_runs(*this);
  state_.reset();
}

void Executable::write_state(std::span<const DLTensor> tensors) {
  finish_queued_runs(*this);
  state_.write(tensors);
}

void Executable::read_state(std::span<const DLTensor> tensors) {
  finish_queued_runs(*this);
  state_.read(tensors);
}

void Executable::bind(const Arguments& arguments) {
  is_bound_ = false;
  state_.require_whole();
  checked_.read(plan(), arguments, state_.lengths());
  backend_->bind(checked_);
  is_bound_ = true;
}

void Executable::fetch_outputs() {
  read_computed_lengths();
  for (size_t i = 0; has_computed_lengths_ && i < plan().outputs.size(); ++i) {
    const TensorInfo& output = plan().outputs[i];
    uint64_t bytes = output.type.bits / 8;
    for (const Formula extent : output.extents) bytes *= checked_.lengths[extent];
    if (!output.extents.empty()) backend_->shorten_output(i, bytes);
  }
  backend_->fetch_outputs();
}

void Executable::advance_state() {
  state_.require_whole();
  read_computed_lengths();
  state_.begin_run();
  state_.end_run(checked_.lengths);
}

void Executable::read_computed_lengths() {
  Backend& backend = bound();
  if (!has_computed_lengths_) return;
  for (size_t i = 0; i < plan().lengths.size(); ++i) {
    const Length& length = plan().lengths[i];
    if (length.source != Length::Source::computed) continue;
    const int32_t value = backend.read_length(length.place);
    if (checked_.lengths.set(i, value)) continue;
    throw Error(WEFT_DRIVER_ERROR, "the length '" + length.name + "' of '" + plan().name + "' came back as " +
                                       std::to_string(value) + ", which no kernel writes");
  }
  checked_.lengths.evaluate();
}

Backend& Executable::bound() const {
  if (!is_bound_) throw Error(WEFT_INVALID_ARGUMENT, "'" + plan().name + "' has no arguments bound");
  return *backend_;
}

}  // namespace weft::runtime
