#include "schedules/lower/signature.h"

#include <algorithm>

#include "schedules/lengths.h"

namespace weft::ir {
namespace {

using Kind = Parameter::Kind;

// A CPU's launch has the address of each tensor, so it needs no offsets and gains nothing by joining weights.
void add_storage(const Kernel& kernel, const Target& target, std::vector<Parameter>& signature) {
  std::vector<Tensor> owners;
  for (const KernelBuffer& buffer : kernel.buffers) {
    if (buffer.owner.defined() && std::ranges::count(owners, buffer.owner) == 0) owners.push_back(buffer.owner);
  }
  std::ranges::stable_partition(owners,
                                [&](const Tensor& owner) { return kernel.buffer_in(owner).home != Home::weights; });
  int weights = 0;
  for (const Tensor& owner : owners) {
    const KernelBuffer& buffer = kernel.buffer_in(owner);
    Kind kind = Kind::buffer;
    if (!target.is_cpu() && buffer.home == Home::arena) kind = Kind::arena;
    if (!target.is_cpu() && buffer.home == Home::weights) kind = weights++ == 0 ? Kind::weights : Kind::joined_weights;
    if (buffer.memory == Memory::image) kind = Kind::image;
    signature.push_back({kind, owner});
  }
}

void add_scalars(const Kernel& kernel, const std::vector<Param>& params, std::vector<Parameter>& signature) {
  for (const Var& var : kernel.params()) {
    const bool is_listed = std::ranges::count(params, var, &Param::node) > 0;
    if (!is_computed(var)) signature.push_back({.kind = is_listed ? Kind::scalar : Kind::length, .var = var});
  }
  for (const auto& [input, pitch] : kernel.pitches) signature.push_back({Kind::pitch, input, pitch});
}

void add_status(const Kernel& kernel, const std::vector<Tensor>& as_in_arena, std::vector<Parameter>& signature) {
  if (kernel.checks().empty()) return;
  const Tensor& written = kernel.buffer(kernel.root).owner;
  const bool writes_arena = !kernel.is_phase &&
                            std::ranges::find(signature, written, &Parameter::tensor)->kind == Kind::arena &&
                            std::ranges::count(as_in_arena, written) == 0;
  signature.push_back({writes_arena ? Kind::status_in_arena : Kind::status});
  signature.push_back({Kind::first_check});
}

const char* name_of(Kind kind) {
  switch (kind) {
    case Kind::buffer: return "buffer";
    case Kind::arena: return "arena";
    case Kind::weights: return "weights";
    case Kind::joined_weights: return "joined weights";
    case Kind::image: return "image";
    case Kind::scalar: return "scalar";
    case Kind::length: return "length";
    case Kind::pitch: return "pitch";
    case Kind::status: return "status";
    case Kind::status_in_arena: return "status in arena";
    case Kind::first_check: return "first check";
  }
  return "";
}

}  // namespace

std::vector<Parameter> derive_signature(const Kernel& kernel, const Target& target,
                                        const std::vector<Tensor>& as_in_arena, const std::vector<Param>& params) {
  std::vector<Parameter> signature;
  add_storage(kernel, target, signature);
  add_scalars(kernel, params, signature);
  add_status(kernel, as_in_arena, signature);
  return signature;
}

std::string to_string(const Parameter& parameter) {
  std::string text = name_of(parameter.kind);
  if (parameter.var) return text + " " + parameter.var->name;
  return parameter.tensor.defined() ? text + " " + parameter.tensor.name() : text;
}

}  // namespace weft::ir
