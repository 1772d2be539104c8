#include "schedules/targets/cpu_target.h"

#include <algorithm>
#include <sstream>

#include "dsl/error.h"

namespace weft::ir {
namespace {

/// Processors for which generated code may use the same instruction sets. It uses no others, so these are all that the
/// runtime has to check. The first name stands for the family, and the more capable families come later.
struct Family {
  std::string sets;
  std::string names;
};

std::vector<Family> families() {
  const std::string avx2 = "sse2 sse4.2 avx avx2 fma f16c";
  const std::string avx512 = avx2 + " avx512f avx512dq avx512bw avx512vl";
  return {
      {"sse2", "x86-64 nocona core2 penryn bonnell atom k8 opteron athlon64 amdfam10 barcelona btver1"},
      {"sse2 sse4.2", "x86-64-v2 nehalem corei7 westmere silvermont slm goldmont goldmont-plus tremont"},
      {"sse2 sse4.2 avx", "sandybridge corei7-avx ivybridge core-avx-i btver2 bdver1 bdver2 bdver3"},
      {avx2, "x86-64-v3 haswell core-avx2 broadwell skylake knl knm bdver4 znver1 znver2 znver3"},
      {avx2 + " avxvnni",
       "alderlake raptorlake meteorlake arrowlake arrowlake-s lunarlake pantherlake gracemont sierraforest grandridge "
       "clearwaterforest"},
      {avx512, "x86-64-v4 skylake-avx512 skx cannonlake"},
      {avx512 + " avx512vnni",
       "cascadelake cooperlake icelake-client icelake-server tigerlake rocketlake sapphirerapids emeraldrapids "
       "graniterapids graniterapids-d znver4 znver5"},
      {"neon",
       "aarch64 a64fx ampere1 ampere1a ampere1b apple-a7 apple-a10 apple-a11 apple-a12 apple-a13 apple-a14 apple-a15 "
       "apple-a16 apple-a17 apple-m1 apple-m2 apple-m3 apple-m4 carmel cortex-a34 cortex-a35 cortex-a53 cortex-a55 "
       "cortex-a57 cortex-a65 cortex-a65ae cortex-a72 cortex-a73 cortex-a75 cortex-a76 cortex-a76ae cortex-a77 "
       "cortex-a78 cortex-a78ae cortex-a78c cortex-a510 cortex-a520 cortex-a520ae cortex-a710 cortex-a715 cortex-a720 "
       "cortex-a720ae cortex-a725 cortex-x1 cortex-x1c cortex-x2 cortex-x3 cortex-x4 cortex-x925 exynos-m3 exynos-m4 "
       "exynos-m5 falkor kryo neoverse-512tvb neoverse-e1 neoverse-n1 neoverse-n2 neoverse-n3 neoverse-v1 neoverse-v2 "
       "neoverse-v3 neoverse-v3ae oryon-1 saphira thunderx thunderx2t99 thunderx3t110 tsv110"}};
}

std::vector<std::string> words_of(const std::string& text) {
  std::istringstream stream(text);
  std::vector<std::string> words;
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

}  // namespace

Target cpu_target(std::string_view name) {
  std::vector<std::string> portable;
  for (const Family& family : families()) {
    const std::vector<std::string> names = words_of(family.names);
    portable.push_back(names[0]);
    if (std::ranges::count(names, name) == 0) continue;
    constexpr std::int64_t scratch_bytes = 16 << 20;
    return {.name = fmt::format("cpu:{}", name),
            .extensions = words_of(family.sets),
            .cpu = std::string(name),
            .max_threads = 1,
            .local_bytes = scratch_bytes,
            .private_bytes = scratch_bytes,
            .constant_bytes = INT32_MAX,
            .max_constant_arguments = Target{}.max_arguments,
            .compute_units = 4,
            // A call returns when its kernel has run, so nothing waits for a launch.
            .costs = {{"launch.interval_microseconds", 0.1}}};
  }
  fail("bad-target", {}, fmt::format("there is no 64-bit x86 or ARM processor '{}'", name),
       {"use LLVM's name for one, as in cpu:skylake, cpu:znver3 or cpu:cortex-a76",
        "each of these stands for a family: " + join(portable)});
}

Target best_cpu_target(const std::vector<std::string>& sets) {
  const std::vector<Family> all = families();
  const auto is_there = [&](const std::string& set) { return std::ranges::count(sets, set) > 0; };
  for (auto family = all.rbegin(); family != all.rend(); ++family) {
    if (std::ranges::all_of(words_of(family->sets), is_there)) return cpu_target(words_of(family->names)[0]);
  }
  fail("bad-target", {}, "kernels run only on x86-64 and AArch64 processors, and this machine has neither");
}

void check_cpu_target(const Target& target) {
  const Target known = cpu_target(target.cpu);
  if (std::ranges::is_permutation(target.extensions, known.extensions)) return;
  fail("bad-target", {},
       fmt::format("the target profile of the processor '{}' needs these 'extensions': {}", target.cpu,
                   join(known.extensions)));
}

VectorUnit::VectorUnit(const Target& target) {
  const bool arm = target.has_extension("neon");
  const bool avx512 = target.has_extension("avx512f");
  architecture = arm ? "aarch64" : "x86_64";
  lanes = avx512 ? 16 : target.has_extension("avx") ? 8 : 4;
  registers = arm || avx512 ? 32 : 16;
  fuses_multiply_add = arm || target.has_extension("fma");
  multiplies_pairs = !arm;
}

}  // namespace weft::ir
