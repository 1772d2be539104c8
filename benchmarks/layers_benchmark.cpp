// Seven f32 layers, scheduled by hand, against the times of hand-written OpenCL C on an H100.
//
//   layers_benchmark [DEVICE]

#include <fmt/core.h>

#include <cstdio>

#include "codegen/plan/module.h"
#include "dsl/evaluate.h"
#include "runtime/timing.h"
#include "weft/ops.h"

using namespace weft;

namespace {

struct Tiles {
  int pixels;  // of each thread
  int channels;
  int threads_m;
  int threads_n;
  int slices;
  int k;
  bool stage_weights;
};

Tensor weights(const std::string& name, const Shape& shape) { return constant(name, Buffer::random(f32, shape, 1)); }

Tensor depthwise(const Tensor& image) {
  return depthwise_conv2d_nhwc("depthwise", image, weights("taps", {3, 3, image.shape()[3], 1}),
                               {.before = {1}, .after = {1}});
}

Schedule convolution(const Shape& shape, int64_t size, bool after_depthwise, const Tiles& t) {
  const Tensor image = placeholder("image", f32, shape);
  const Tensor filter = weights("filter", {size, size, shape[3], shape[3]});
  Tensor input = after_depthwise ? relu("activated", depthwise(image)) : image;
  const Tensor out = relu("out", conv2d_nhwc("conv", input, filter, {.before = {size / 2}, .after = {size / 2}}));
  Schedule s{Pipeline{"layer", {image}, {out}}};
  if (size > 1) input = s.pipeline().stage("conv.padded");
  for (const Tensor& stage : s.pipeline().stages()) {
    if (stage != out) s[stage].compute_inline();
  }

  const std::vector<Axis>& axes = out.axes();
  const auto [mo, mt] = s[out].split(s[out].fuse({axes[0], axes[1], axes[2]}), t.pixels * t.threads_m, Tail::pad);
  const auto [mi, tm] = s[out].split(mt, t.threads_m);
  const auto [no, nt] = s[out].split(axes[3], t.channels * t.threads_n, Tail::pad);
  const auto [ni, nr] = s[out].split(nt, 4 * t.threads_n);
  const auto [tn, nv] = s[out].split(nr, 4);
  const auto [ko, kt] = s[out].split(s[out].fuse(s[out].reduction_loops()), t.k, Tail::pad);
  const auto [ki, kr] = s[out].split(kt, 4 * t.slices);
  const auto [ks, kv] = s[out].split(kr, 4);
  s[out].bind_groups({mo, no}).bind_threads(t.slices > 1 ? std::vector{ks, tm, tn} : std::vector{tm, tn});
  s[out]
      .reorder(t.slices > 1 ? std::vector{ko, ki, kv, mi, ni, nv} : std::vector{ks, ko, ki, kv, mi, ni, nv})
      .unroll({ki, mi, ni, kv})
      .vectorize(nv);

  const Tensor a = s[out].cache_read(input, ko, {mt, kt});
  s[a].store_in(Memory::local).vectorize(kt, 4).pad_storage(kt, 4).prefetch(1).unroll(s[a].reduction_loops());
  s[s[out].cache_read(a, ki, {mi, kv})].unroll({mi}).vectorize(kv);
  const Tensor packed = s[out].cache_read(filter, {no, ko, kt, nt});
  if (t.stage_weights) {
    s[s[out].cache_read(packed, ko, {kt, nt})].store_in(Memory::local).vectorize(nt, 4).prefetch(1);
  } else if (ko.extent() > 1) {
    s[s[out].cache_read(packed, ko, {ki, kv, ni, nv})].unroll({ki, kv, ni}).vectorize(nv).prefetch(1);
  }
  return s;
}

Schedule depthwise_layer(const Shape& shape) {
  const Tensor image = placeholder("image", f32, shape);
  const Tensor sums = depthwise(image);
  const Tensor out = relu("out", sums);
  Schedule s{Pipeline{"layer", {image}, {out}}};
  s[sums].compute_inline();
  const std::vector<Axis>& axes = out.axes();
  const std::vector<Axis> taps = s[out].reduction_loops();
  const auto [yo, xo, yi, xi] = s[out].tile(axes[1], axes[2], 4, 2);
  const auto [co, cv] = s[out].split(axes[3], 4);
  const auto [group, thread] = s[out].split(s[out].fuse({axes[0], yo, xo, co}), 128);
  s[out]
      .bind_groups({group})
      .bind_threads({thread})
      .reorder({taps[0], taps[1], yi, xi, cv})
      .unroll({taps[0], taps[1], yi, xi})
      .vectorize(cv);
  const Tensor padded = s.pipeline().stage("depthwise.padded");
  s[padded].compute_at(out, thread).unroll({padded.axes()[1], padded.axes()[2]}).vectorize(padded.axes()[3], 4);
  return s;
}

struct Result {
  double microseconds;
  double error;
};

Result measure(const std::shared_ptr<runtime::Context>& context, const Schedule& schedule) {
  const runtime::Plan plan = compile(schedule, ir::target_of(context->device())).state().plan;
  const std::vector<Buffer> inputs = random_inputs(schedule.pipeline());
  Buffer output(f32, schedule.pipeline().outputs()[0].shape());
  const DLTensor input_tensor = runtime::host_tensor(plan.inputs[0], inputs[0].bytes().data());
  const DLTensor output_tensor = runtime::host_tensor(plan.outputs[0], output.bytes().data());
  runtime::Executable executable(context, plan);
  executable.run({{&input_tensor, 1}, {&output_tensor, 1}, {}});

  constexpr int64_t samples = 997;
  std::vector<int64_t> positions;
  Buffer sampled(f32, {samples});
  for (int64_t i = 0; i < samples; ++i)
    sampled.set(i, output.get(positions.emplace_back(i * (output.size() - 1) / (samples - 1))));
  return {runtime::time_launches(executable, {.samples = 9, .budget_us = 100000})[0],
          relative_error(sampled, ir::evaluate_at(schedule.pipeline(), 0, positions, inputs))};
}

}  // namespace

int main(int argc, char** argv) try {
  struct Layer {
    const char* name;
    double hand_written;
    Schedule schedule;
  };
  const Layer layers[] = {
      {"1x1, 14x14x512, batch 1", 7.6, convolution({1, 14, 14, 512}, 1, false, {4, 4, 7, 8, 8, 128, true})},
      {"3x3, 28x28x128, batch 1", 11.3, convolution({1, 28, 28, 128}, 3, false, {8, 4, 1, 8, 16, 128, false})},
      {"3x3, 7x7x512, batch 1", 15.1, convolution({1, 7, 7, 512}, 3, false, {7, 4, 1, 8, 32, 512, false})},
      {"depthwise + 1x1, 56x56x128, batch 1", 6.4,
       convolution({1, 56, 56, 128}, 1, true, {8, 8, 1, 16, 8, 128, false})},
      {"3x3, 56x56x64, batch 32", 188, convolution({32, 56, 56, 64}, 3, false, {8, 8, 8, 8, 1, 16, true})},
      {"1x1, 28x28x256, batch 32", 88, convolution({32, 28, 28, 256}, 1, false, {8, 8, 8, 16, 1, 16, true})},
      {"depthwise, 56x56x128, batch 32", 37.5, depthwise_layer({32, 56, 56, 128})}};
  const auto context = runtime::Context::create(argc > 1 ? argv[1] : "");
  fmt::print("{}\n{:38}{:>9}{:>14}{:>7}{:>9}\n", context->device().name, "layer", "us", "hand-written", "ratio",
             "error");
  bool correct = true;
  for (const Layer& layer : layers) {
    const auto [microseconds, error] = measure(context, layer.schedule);
    fmt::print("{:38}{:9.1f}{:14.1f}{:7.2f}{:9.1e}\n", layer.name, microseconds, layer.hand_written,
               microseconds / layer.hand_written, error);
    correct &= error < 1e-4;
  }
  return correct ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
