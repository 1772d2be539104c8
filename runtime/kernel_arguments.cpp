#include "runtime/kernel_arguments.h"

namespace weft::runtime {
namespace {

std::vector<KernelArgument> arguments_of(const Plan& plan, const Launch& launch, uint32_t first_check) {
  using From = Argument::Kind;
  using To = KernelArgument::Kind;
  const uint32_t offset_bytes = plan.offset_bits / 8U;
  std::vector<KernelArgument> list;
  for (const Argument& argument : launch.arguments) {
    switch (argument.kind) {
      case From::input: list.push_back({To::tensor, argument.index}); break;
      case From::output: list.push_back({To::tensor, plan.inputs.size() + argument.index}); break;
      case From::scalar: list.push_back({To::value, argument.index}); break;
      case From::pitch: list.push_back({To::value, pitch_value(plan, argument.index)}); break;
      case From::constant: list.push_back({.kind = To::constants, .constants = {argument.index}}); break;
      case From::joined: list.back().constants.push_back(argument.index); break;
      case From::arena:
        list.push_back({To::arena, argument.index, argument.offset});
        // Not a sub-buffer: where those overlap, NVIDIA's driver copies between them and crashes on their release.
        if (!plan.is_for_cpu()) list.push_back({.kind = To::literal, .literal = {argument.offset, offset_bytes}});
        break;
      case From::zero: list.push_back({.kind = To::literal, .literal = {0, offset_bytes}}); break;
      case From::status: list.push_back({To::arena}); break;
      case From::first_check:
        list.push_back({.kind = To::literal, .literal = {first_check, sizeof first_check}});
        break;
      case From::state: list.push_back({To::state, argument.index}); break;
      case From::formula: list.push_back({To::value, formula_value(plan, argument.index)}); break;
      case From::counters: list.push_back({To::counters}); break;
      case From::image: list.push_back({To::image, argument.index}); break;
    }
  }
  return list;
}

}  // namespace

std::vector<std::vector<KernelArgument>> kernel_arguments(const Plan& plan) {
  std::vector<std::vector<KernelArgument>> lists;
  lists.reserve(plan.launches.size());
  uint32_t first_check = 0;
  for (const Launch& launch : plan.launches) {
    lists.push_back(arguments_of(plan, launch, first_check));
    first_check += launch.checks.size();
  }
  return lists;
}

}  // namespace weft::runtime
