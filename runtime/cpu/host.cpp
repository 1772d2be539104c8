#include "runtime/cpu/host.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace weft::runtime {
namespace {

constexpr std::string_view platform = "Weft";

#if defined(__x86_64__)

/// eax, ebx, ecx and edx, or zeros for a leaf that the processor lacks.
std::array<unsigned, 4> cpuid(unsigned leaf, unsigned subleaf = 0) {
  std::array<unsigned, 4> r{};
  __get_cpuid_count(leaf, subleaf, &r[0], &r[1], &r[2], &r[3]);
  return r;
}

bool has_bit(unsigned word, int bit) { return (word >> bit & 1) != 0; }

void describe_processor(DeviceInfo& info) {
  info.version = "x86_64";
  const std::array words{cpuid(0x80000002), cpuid(0x80000003), cpuid(0x80000004), std::array<unsigned, 4>{}};
  info.name = reinterpret_cast<const char*>(words.data());
  info.name.erase(info.name.find_last_not_of(' ') + 1).erase(0, info.name.find_first_not_of(' '));

  const unsigned basic = cpuid(1)[2];
  const std::array<unsigned, 4> extended = cpuid(7);
  // Wide registers count only if the operating system saves them.
  unsigned saved = 0;
  if (has_bit(basic, 27)) asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  const bool ymm = (saved & 0x06) == 0x06;
  const bool zmm = (saved & 0xe6) == 0xe6;
  const std::pair<const char*, bool> sets[] = {{"sse2", true},
                                               {"sse4.2", has_bit(basic, 20)},
                                               {"avx", ymm && has_bit(basic, 28)},
                                               {"avx2", ymm && has_bit(extended[1], 5)},
                                               {"fma", ymm && has_bit(basic, 12)},
                                               {"f16c", ymm && has_bit(basic, 29)},
                                               {"avxvnni", ymm && extended[0] >= 1 && has_bit(cpuid(7, 1)[0], 4)},
                                               {"avx512f", zmm && has_bit(extended[1], 16)},
                                               {"avx512dq", zmm && has_bit(extended[1], 17)},
                                               {"avx512bw", zmm && has_bit(extended[1], 30)},
                                               {"avx512vl", zmm && has_bit(extended[1], 31)},
                                               {"avx512vnni", zmm && has_bit(extended[2], 11)}};
  for (const auto& [name, present] : sets) {
    if (present) info.extensions.emplace_back(name);
  }
}

#elif defined(__aarch64__)

void describe_processor(DeviceInfo& info) {
  info.version = "aarch64";
  info.extensions = {"neon"};
}

#else

void describe_processor(DeviceInfo& info) { info.version = sizeof(void*) == 4 ? "32-bit" : "unknown"; }

#endif

uint32_t usable_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(std::thread::hardware_concurrency(), 1U);
}

}  // namespace

DeviceInfo host_cpu() {
  DeviceInfo info{.kind = DeviceKind::cpu, .platform = std::string(platform)};
  describe_processor(info);
  if (info.name.empty()) info.name = info.version + " processor";
  info.compute_units = usable_cores();
  info.address_bits = 8 * sizeof(void*);
  return info;
}

bool is_host_cpu(const DeviceInfo& device) { return device.platform == platform; }

}  // namespace weft::runtime
