#include "runtime/kept_state.h"

#include <algorithm>

#include "runtime/error.h"

namespace weft::runtime {
namespace {

/// Where the elements of a state of `shape` lie in its storage, which has the strides of its longest shape.
class Rows {
 public:
  Rows(const TensorInfo& tensor, const Shape& shape) {
    if (dense_bytes(tensor.type, shape) == 0) return;
    size_t axis = shape.size();
    uint64_t stride = row_bytes_ = tensor.type.bits / 8;
    while (axis > 0 && stride == row_bytes_) {
      row_bytes_ *= shape[--axis];
      stride *= tensor.shape[axis];
    }
    starts_ = {0};
    for (; axis-- > 0; stride *= tensor.shape[axis]) {
      const size_t inner = starts_.size();
      for (size_t i = inner; i < inner * shape[axis]; ++i) starts_.push_back(starts_[i - inner] + stride);
    }
  }

  /// From the start of the storage to the end of the last element.
  uint64_t span() const { return starts_.empty() ? 0 : starts_.back() + row_bytes_; }
  void gather(const Bytes& stored, std::byte* dense) const {
    for (const uint64_t start : starts_) dense = std::copy_n(stored.data() + start, row_bytes_, dense);
  }
  void scatter(const std::byte* dense, Bytes& stored) const {
    for (size_t i = 0; i < starts_.size(); ++i)
      std::copy_n(dense + i * row_bytes_, row_bytes_, stored.data() + starts_[i]);
  }

 private:
  uint64_t row_bytes_ = 0;
  std::vector<uint64_t> starts_;
};

std::vector<CheckedTensor> check_all(const Plan& plan, std::span<const DLTensor> tensors, const Lengths& lengths) {
  check_count(plan, "state tensor", plan.state.size(), tensors.size());
  std::vector<CheckedTensor> checked;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Port port{plan, "state", plan.state[i]};
    checked.push_back(check_tensor(port, tensors[i], lengths));
    if (checked.back().on_device) port.reject("must be read or written in host memory (kDLCPU)");
  }
  return checked;
}

}  // namespace

KeptState::KeptState(Backend& backend) : backend_(&backend), lengths_(backend.plan()) { reset(); }

void KeptState::require_whole() const {
  const Plan& plan = backend_->plan();
  if (plan.state.empty() || (is_whole_ && backend_->reported_failures() == known_failures_)) return;
  throw Error(WEFT_INVALID_ARGUMENT,
              "the state of '" + plan.name + "' was lost in a run that failed; reset or write it");
}

void KeptState::end_run(const Lengths& of_run) {
  const Plan& plan = backend_->plan();
  check_next_state(plan, of_run, true);
  for (size_t i = 0; i < plan.lengths.size(); ++i) {
    if (plan.lengths[i].source == Length::Source::state) lengths_.set(i, of_run[plan.lengths[i].next]);
  }
  if (!plan.state.empty()) lengths_.evaluate();
  is_whole_ = true;
}

void KeptState::reset() { store(Lengths(backend_->plan()), {}); }

void KeptState::read(std::span<const DLTensor> tensors) const {
  const Plan& plan = backend_->plan();
  require_whole();
  const std::vector<CheckedTensor> checked = check_all(plan, tensors, lengths_);
  for (size_t i = 0; i < checked.size(); ++i) {
    const Rows rows(plan.state[i], lengths_.shape(plan.state[i]));
    Bytes stored(rows.span());
    if (!stored.empty()) backend_->read_state(i, stored);
    rows.gather(stored, checked[i].host_address());
  }
}

void KeptState::write(std::span<const DLTensor> tensors) {
  const Plan& plan = backend_->plan();
  check_count(plan, "state tensor", plan.state.size(), tensors.size());
  Lengths lengths(plan);
  read_lengths(plan, Length::Source::state, tensors, lengths);
  lengths.evaluate();
  store(lengths, check_all(plan, tensors, lengths));
}

/// With no tensors, zeros.
void KeptState::store(const Lengths& lengths, std::span<const CheckedTensor> tensors) {
  const Plan& plan = backend_->plan();
  is_whole_ = false;
  for (size_t i = 0; i < plan.state.size(); ++i) {
    const Rows rows(plan.state[i], lengths.shape(plan.state[i]));
    Bytes stored(rows.span());
    if (!tensors.empty()) rows.scatter(tensors[i].host_address(), stored);
    if (!stored.empty()) backend_->write_state(i, stored);
  }
  lengths_ = lengths;
  known_failures_ = backend_->reported_failures();
  is_whole_ = true;
}

}  // namespace weft::runtime
