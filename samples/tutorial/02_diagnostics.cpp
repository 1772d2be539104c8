// What Weft says when a definition or a schedule is wrong, and how to let it finish a schedule for you.

#include <weft/autoschedule.h>

#include "check.h"

using namespace weft;

/// Prints why `schedule` does not compile, and returns the code.
static std::string refusal(const Schedule& schedule) {
  try {
    compile(schedule, Target::named("opencl"));
  } catch (const Error& error) {
    std::printf("%s\n", error.what());
    return error.diagnostic().code;
  }
  return "none";
}

int main() {
  Tensor signal = placeholder("signal", f32, {1000});
  Axis i{"i", 1000};

  // The last element reads past the end. The verifier finds the point.
  Tensor careless = compute("careless", {i}, signal(i + 1) - signal(i));
  Schedule wrong{Pipeline{"careless", {signal}, {careless}}};
  wrong[careless].bind_groups({i});
  if (refusal(wrong) != "out-of-bounds") return 1;

  // A select guards its loads.
  Tensor slope = compute("slope", {i}, select(i < 999, signal(i + 1) - signal(i), 0));
  Tensor energy = compute("energy", {i}, slope(i) * slope(i));
  Schedule s{Pipeline{"energy", {signal}, {energy}}};
  auto [group, thread] = s[energy].split(i, 64);
  s[energy].bind_groups({group}).bind_threads({thread});

  // Nothing says where 'slope' runs. Each fix in the message was tried on a copy of the schedule.
  if (refusal(s) != "unbound-stage") return 1;

  // autoschedule keeps what you wrote and decides the rest. Its choices are ordinary primitives.
  autoschedule(s, Target::of_device());
  std::printf("%s\n", s.to_cpp().c_str());
  return check(s, 1e-6) ? 0 : 1;
}
