// Refits a profile's constants to the trials in a records file, as docs/autoscheduler.md describes.

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "autoscheduler/partition/bands.h"
#include "benchmarks/refit/fit.h"
#include "dsl/error.h"
#include "tools/build.h"
#include "tools/source.h"

namespace weft::refit {
namespace {

using namespace autoscheduler;

constexpr const char* usage = "usage: refit TARGET RECORDS SOURCE[@BATCH]... [--keep=PREFIX]... > costs.json";
constexpr std::size_t held_out_of = 4;

/// A record names its kernel only by a key, so the kernels are found again in what was tuned.
void add_tasks(const std::string& word, const Target& target, std::vector<Task>& tasks) {
  tools::SourceFlags flags;
  const std::size_t at = word.rfind('@');
  const bool has_batch = at < word.size() - 1 && word.find_first_not_of("0123456789", at + 1) == std::string::npos;
  if (has_batch) flags.batch = std::stoll(word.substr(at + 1));
  const std::string name = has_batch ? word.substr(0, at) : word;
  const bool is_model = !name.starts_with("op:") && !name.ends_with(".json");
  for (const char* precision : is_model ? std::vector{"f32", "f16"} : std::vector{""}) {
    flags.precision = precision;
    for (const tools::Source& source : tools::load_sources(name, flags)) {
      if (!source.schedule) fail("bad-source", {}, fmt::format("'{}' is a plan: give what it was compiled from", name));
      for (const Band& band : find_bands(*source.schedule, target)) {
        for (const Choice& choice : find_choices(band.schedule, target, band.typical)) {
          for (const std::vector<Task>& way : choice.alternatives) tasks.insert(tasks.end(), way.begin(), way.end());
        }
      }
    }
  }
}

void report(const char* what, std::span<const Kernel> kernels, const Errors& before, const Errors& after) {
  fmt::print(stderr, "{:<10}{:>8}{:>12.3f} ->{:>6.3f}{:>12.3f} ->{:>6.3f}\n", what, kernels.size(), before.first_choice,
             after.first_choice, before.time, after.time);
}

int refit(const std::vector<std::string>& words) {
  if (words.size() < 3) fail("usage", {}, usage);
  const tools::CommonFlags flags{.target = words[0]};
  Target target = tools::Workbench(flags).target();
  const Records records = read_records(words[1]);
  std::vector<Task> tasks;
  std::vector<std::string> kept;
  for (const std::string& word : std::span(words).subspan(2)) {
    if (constexpr std::string_view flag = "--keep="; word.starts_with(flag)) {
      kept.push_back(word.substr(flag.size()));
    } else {
      add_tasks(word, target, tasks);
    }
  }

  const auto costs = std::make_shared<Costs>(target);
  std::vector<Kernel> kernels = measured_kernels(tasks, target, records, costs);
  if (kernels.size() < held_out_of) {
    fail("too-few-trials", {},
         fmt::format("only {} kernels of those sources have several trials for '{}' in '{}'", kernels.size(),
                     target.name, words[1]),
         {"compacted records keep one trial of each kernel: use the file that autosched wrote"});
  }
  std::ranges::sort(kernels, {}, &Kernel::key);  // keys are hashes, so this shuffles them
  const std::span<const Kernel> held_out = std::span(kernels).first(kernels.size() / held_out_of);
  const std::span<const Kernel> fitted = std::span(kernels).subspan(held_out.size());

  const Clock clock = Clock::of(fitted);
  const Errors fitted_before = errors_on(fitted, clock), held_out_before = errors_on(held_out, clock);
  for (const Cost* cost : fit(fitted, clock, *costs, kept))
    target.costs[std::string(cost->name)] = (*costs)[*cost] = std::stod(fmt::format("{:.3g}", (*costs)[*cost]));
  fmt::print(stderr, "{:<10}{:>8}{:>21}{:>21}\n", "", "kernels", "first choice / best", "estimates off by");
  report("fitted", fitted, fitted_before, errors_on(fitted, clock));
  report("held out", held_out, held_out_before, errors_on(held_out, clock));
  fmt::print("{}\n", nlohmann::json(target.costs).dump(2));
  return 0;
}

}  // namespace
}  // namespace weft::refit

int main(int argc, char** argv) {
  return weft::tools::exit_status_of("refit", [&] { return weft::refit::refit({argv + 1, argv + argc}); });
}
