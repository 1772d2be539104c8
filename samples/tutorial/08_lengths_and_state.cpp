// One plan for inputs of any length, with a cache that stays on the device: attention over all the tokens so far.

#include <weft/autoschedule.h>
#include <weft/compile.h>
#include <weft/ops.h>

#include <cstdint>
#include <cstdio>
#include <vector>

using namespace weft;

int main() {
  // A length has a range, and the proofs hold for all of it. Each call reads 'seq' from the shape of its input.
  Extent seq{"seq", 1, 16}, past{"past", 0, 24};
  Tensor tokens = placeholder("tokens", f32, {seq, 32});

  // State belongs to an instance. It starts at its least length, which here is empty.
  Tensor cache = state("cache", f32, {past, 32});
  Tensor all = concat("all", {cache, tokens}, 0);

  // An axis takes a formula of lengths, and a length is also a value: a token sees only itself and those before it.
  Axis query{"query", seq}, key{"key", past + seq}, c{"c", 32};
  Tensor scores = compute("scores", {query, key}, sum({c}, tokens(query, c) * all(key, c)));
  Tensor masked = compute("masked", {query, key}, select(key <= past + query, scores(query, key), -1e30));
  Tensor out = matmul("out", softmax("shares", masked), all);

  // 'all' is the cache's next value. Its kernel writes only the new rows, in place.
  Pipeline step{"step", {tokens}, {out}, {}, {{cache, all}}};

  // One schedule does not suit 1 token and 16, so this makes one for each of a few bands. Schedule::band does so by
  // hand.
  Jit run{[&](const Target& target) {
    Schedule s{step};
    autoschedule(s, target);
    return s;
  }};

  // A prompt, and then single tokens. The evaluator keeps its own copy of the state.
  std::vector<Buffer> kept = initial_state(step);
  bool is_right = true;
  for (const std::int64_t length : {13, 1, 1, 1}) {
    const std::vector<Buffer> inputs = random_inputs(step, kept[0].shape()[0], {{"seq", length}});
    const double error = relative_error(run(inputs)[0], evaluate(step, inputs, {}, kept)[0]);
    std::printf("%2d in, %2d cached: relative error %.1e\n", static_cast<int>(length),
                static_cast<int>(run.read_state()[0].shape()[0]), error);
    is_right &= error <= 1e-5;
  }

  // A call that would overfill the cache is refused, and changes nothing.
  const std::vector<Buffer> longest = random_inputs(step);
  try {
    run(longest);
    return 1;
  } catch (const Error& error) {
    std::printf("%s\n", error.what());
  }
  run.reset_state();
  return is_right && relative_error(run(longest)[0], evaluate(step, longest)[0]) <= 1e-5 ? 0 : 1;
}
