// libFuzzer's entry points for everything that Weft parses. WEFT_FUZZ_TARGET chooses one; scripts/fuzz runs them.
// Each must accept its input or throw one of Weft's own errors.

#include <cstdlib>
#include <map>
#include <random>

#include "dsl/ops/spec.h"
#include "models/graph.h"
#include "models/tflite/load.h"
#include "runtime/error.h"
#include "runtime/lengths.h"
#include "tests/support/system.h"
#include "tools/labels.h"
#include "tools/npy.h"
#include "tools/photo.h"
#include "tools/source.h"
#include "tools/terminal.h"
#include "weft/compile.h"
#include "worker/protocol.h"
#include "worker/session.h"

namespace weft::fuzz {
namespace {

std::string as_file(std::string_view data) {
  static const testing::TemporaryFolder folder;
  tools::write_text(folder / "input", data);
  return folder / "input";
}

/// With the size and the checksum in its header put right, which no mutation would manage.
runtime::Bytes resealed(std::string_view data) {
  const auto bytes = std::as_bytes(std::span(data));
  runtime::Writer writer;
  writer.bytes.assign(bytes.begin(), bytes.end());
  if (data.size() < runtime::Format::header_bytes) return writer.bytes;
  const auto version = runtime::Reader(bytes.subspan(8)).read<std::uint32_t>();
  return runtime::Format{data.substr(0, 8), version, "input"}.seal(std::move(writer));
}

void compile_completed(Schedule schedule, const Target& target, const AutoscheduleOptions& options = {}) {
  autoschedule(schedule, target, options);
  compile(schedule, target);
}

/// scripts/fuzz makes its seeds from this one.
Schedule small_product() { return Schedule{ops::pipeline_from_spec("matmul,m=8,n=12,k=20", f32)}; }

/// Compiling takes a hundred times as long as parsing.
void compile_some(const Pipeline& pipeline, std::string_view data) {
  if (std::hash<std::string_view>{}(data) % 16 == 0) compile_completed(Schedule{pipeline}, Target{});
}

void read_tflite(std::string_view data) { compile_some(tflite::load("model", as_file(data), {}).pipeline, data); }

void read_onnx(std::string_view data) {
  compile_some(models::build_model("model", models::import_onnx(as_file(data), {}), {}).pipeline, data);
}

void read_pipelines(std::string_view data) {
  for (const codegen::LibraryEntry& entry : codegen::library_from_json(data)) {
    compile_completed(entry.schedule.value_or(Schedule{entry.pipeline}), Target{});
  }
}

void read_records(std::string_view data) { compile_completed(small_product(), Target{}, {.records = as_file(data)}); }

/// What the reader accepts must be safe to work with at any lengths.
void read_plan(std::string_view data) {
  const runtime::Plan plan = runtime::parse_plan(resealed(data));
  runtime::serialize_plan(plan);
  runtime::Lengths lengths(plan);
  for (const std::size_t corner : {std::size_t{0}, SIZE_MAX, std::hash<std::string_view>{}(data)}) {
    for (std::size_t i = 0; i < plan.lengths.size(); ++i)
      lengths.set(i, (corner >> i % 64) % 2 ? plan.lengths[i].max : plan.lengths[i].min);
    lengths.evaluate();
    for (const runtime::Launch& launch : plan.launches) {
      if (lengths.groups(launch) > plan.kernels[launch.kernel].groups) std::abort();
    }
    for (const auto* tensors : {&plan.inputs, &plan.outputs, &plan.state}) {
      for (const runtime::TensorInfo& tensor : *tensors) {
        runtime::extents_text(plan, tensor);
        if (runtime::dense_bytes(tensor.type, lengths.shape(tensor)) > dense_bytes(tensor)) std::abort();
      }
    }
  }
}

void read_photo(std::string_view data) {
  if (tools::is_photo(data)) tools::read_photo(data, "photo", {"image", {kDLUInt, 8, 1}, {1, 5, 7, 3}}, {});
}

void answer_messages(std::string_view data) {
  worker::Session session{""};
  worker::MessageStream stream;
  stream.append(std::as_bytes(std::span(data)));
  while (const std::optional<runtime::Bytes> message = stream.take_message()) {
    session.answer(resealed({reinterpret_cast<const char*>(message->data()), message->size()}));
  }
}

using Parser = void (*)(std::string_view);

Parser chosen_parser() {
  const std::map<std::string, Parser> parsers{
      {"tflite", read_tflite},
      {"onnx", read_onnx},
      {"npy", [](std::string_view data) { tools::parse_npy(data, "array"); }},
      {"photo", read_photo},
      {"labels", [](std::string_view data) { tools::fit_labels(tools::parse_labels(data, "labels"), 3, "labels"); }},
      {"plan", read_plan},
      {"records", read_records},
      {"pipelines", read_pipelines},
      {"target", [](std::string_view data) { compile_completed(small_product(), Target::from_json(data)); }},
      {"op", [](std::string_view data) { compile_some(ops::pipeline_from_spec(data, f32), data); }},
      {"worker", answer_messages},
  };
  const char* name = std::getenv("WEFT_FUZZ_TARGET");
  if (name == nullptr || !parsers.contains(name)) {
    fmt::print(stderr, "set WEFT_FUZZ_TARGET to one of the targets that scripts/fuzz lists\n");
    std::exit(2);
  }
  // A worker runs whatever kernels it is sent, so it must find no device here.
  setenv("WEFT_OPENCL_LIBRARY", "/dev/null", 1);
  return parsers.at(name);
}

/// Changes one decimal number, which keeps text well formed as most changes of bytes do not. False if there is none.
bool change_a_number(std::string& text, std::minstd_rand& random) {
  constexpr const char* digits = "0123456789";
  constexpr const char* edges[] = {"-1", "65536", "2147483647", "4294967296", "9223372036854775807", "1e308", "0.5"};
  const std::size_t inside = text.find_first_of(digits, random() % (text.size() + 1));
  if (inside == text.npos) return false;
  const std::size_t first = text.find_last_not_of(digits, inside) + 1;
  text.replace(first, text.find_first_not_of(digits, inside) - first,
               random() % 3 == 0 ? edges[random() % std::size(edges)] : std::to_string(random() % 20));
  return true;
}

}  // namespace
}  // namespace weft::fuzz

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t capacity);

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t capacity,
                                               unsigned seed) {
  std::minstd_rand random(seed);
  std::string text(data, data + size);
  if (random() % 4 == 0 || text.find('\0') != text.npos || !weft::fuzz::change_a_number(text, random) ||
      text.size() > capacity) {
    return LLVMFuzzerMutate(data, size, capacity);
  }
  return std::ranges::copy(text, data).out - data;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const weft::fuzz::Parser parse = weft::fuzz::chosen_parser();
  try {
    parse({reinterpret_cast<const char*>(data), size});
  } catch (const weft::Error&) {
  } catch (const weft::runtime::Error&) {
  }
  return 0;
}
