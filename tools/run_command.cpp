#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "codegen/plan/module.h"
#include "dsl/error.h"
#include "dsl/types.h"
#include "tools/input_files.h"
#include "tools/kernel_check.h"
#include "tools/labels.h"
#include "tools/npy.h"
#include "tools/output_folder.h"
#include "tools/terminal.h"

namespace weft::tools {
namespace {

constexpr int default_top = 5;
constexpr FolderKind output_files{"--output-dir", "output_+([0-9]).npy"};
constexpr FolderKind tensor_files{"--dump-tensors", "@([0-9][0-9]+([0-9])_*.npy|tensors.tsv)"};

void print_top(const runtime::TensorInfo& info, const Buffer& output, const std::optional<Labels>& given,
               const RunFlags& flags) {
  if (output.size() == 0) reject(fmt::format("output '{}' is empty, so it has no classes", info.name));
  const std::int64_t batch = info.shape.size() > 1 ? info.shape[0] : 1, classes = output.size() / batch;
  const auto labels = given ? fit_labels(*given, classes, flags.labels) : std::vector<std::string>();
  const std::int64_t count = std::min<std::int64_t>(flags.top > 0 ? flags.top : default_top, classes);
  const runtime::Quantization quantization = info.quantization.value_or(runtime::Quantization{});
  for (std::int64_t item = 0; item < batch; ++item) {
    const auto score = [&](std::int64_t index) {
      return quantization.scale * (output.get(item * classes + index) - quantization.zero_point);
    };
    std::vector<std::int64_t> order(classes);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{},
                             [&](std::int64_t i) { return std::isnan(score(i)) ? -INFINITY : score(i); });
    std::vector<Row> rows;
    for (const std::int64_t index : std::span(order).first(count)) {
      rows.push_back({fmt::format("class {}", index), fmt::format("{:.4g}", score(index))});
      if (!labels.empty()) rows.back().insert(rows.back().begin(), labels[index]);
    }
    if (batch > 1) fmt::print("{}item {}\n", item > 0 ? "\n" : "", item);
    fmt::print("{}", table_text(rows, "lll"));
  }
}

Row summary_of(const std::string& name, const Buffer& buffer) {
  double low = INFINITY, high = -INFINITY, sum = 0;
  for (std::int64_t i = 0; i < buffer.size(); ++i) {
    const double value = buffer.get(i);
    low = std::min(low, value);
    high = std::max(high, value);
    sum += value;
  }
  if (low > high) low = high = NAN;  // every element is NaN
  Row row{name, shape_text(buffer.shape()), to_string(buffer.type())};
  for (const double value : {low, sum / static_cast<double>(buffer.size()), high}) {
    row.push_back(buffer.size() > 0 ? fmt::format("{:.5g}", value) : "-");
  }
  return row;
}

/// Files sort in the model's order. The table's sums and checksums find the first layer that differs from another run.
void dump_tensors(const Model& model, const std::vector<Buffer>& outputs, const std::string& folder,
                  const InputFiles& inputs) {
  OutputFolder files(tensor_files, folder, inputs);
  std::vector<std::size_t> order(outputs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return model.outputs[i].op_index; });
  std::string table = "op_index\top\ttensor\tshape\tdtype\tsum\tcrc32\tfile\n";
  for (std::size_t place = 0; place < order.size(); ++place) {
    const Buffer& values = outputs[order[place]];
    const TensorInfo& info = model.outputs[order[place]];
    const std::string name = shortened(model.pipeline.outputs()[order[place]].name());
    const std::string file = fmt::format("{:03}_{}.npy", place, file_name(name));
    files.add(file, to_npy(values));
    double sum = 0;
    for (std::int64_t i = 0; i < values.size(); ++i) sum += values.get(i);
    const auto crc = crc32_z(0, reinterpret_cast<const Bytef*>(values.bytes().data()), values.bytes().size());
    table += fmt::format("{}\t{}\t{}\t{}\t{}\t{}\t{:08x}\t{}\n", info.op_index, info.op, name,
                         shape_text(values.shape()), runtime::type_name(ir::to_dlpack(values.type())), sum, crc, file);
  }
  files.add("tensors.tsv", table);
  files.commit();
  note(fmt::format("wrote {} and tensors.tsv to '{}'", counted(std::ssize(outputs), "tensor"), folder));
}

/// Random integers are seldom the indices that a model expects, which is no fault of the model's or the user's.
void check_status(Workbench& bench, const Workbench::Ran& ran, const InputFlags& flags) {
  const auto may_be_index = [](const Buffer& input) { return is_integer(input.type()) && bits_of(input.type()) > 8; };
  try {
    bench.client().check_status(ran.id, patience_seconds);
  } catch (const runtime::Error& error) {
    const bool has_random_indices = flags.files.empty() && std::ranges::any_of(ran.inputs.tensors, may_be_index);
    if (error.status() != WEFT_CHECK_FAILED || !has_random_indices) throw;
    note(fmt::format("the outputs mean nothing, as the random inputs failed a check; give --input: {}", error.what()));
  }
}

}  // namespace

int run_command(const std::string& text, const CommonFlags& common, const RunFlags& flags) {
  const Source source = load_source(text, common.source, !flags.dump_dir.empty());
  if (flags.check && source.plan) reject("a plan holds no definition to --check it against; give its model instead");
  if (!flags.dump_dir.empty() && !source.model) reject("--dump-tensors needs a .tflite or .onnx model");
  std::optional<Labels> labels;
  if (!flags.labels.empty()) labels = parse_labels(read_input(flags.labels), flags.labels);
  InputFiles inputs(common, source, flags.inputs);
  inputs.add(flags.labels);

  Workbench bench(common);
  const Workbench::Ran ran = bench.run(source, flags.inputs);
  const runtime::Plan& plan = ran.build.plan;
  check_status(bench, ran, flags.inputs);
  const std::vector<Buffer> outputs = bench.outputs(ran.id, plan);
  note(fmt::format("ran {} on {}{}", counted(std::ssize(plan.launches), "kernel"), bench.device().name,
                   flags.inputs.files.empty() ? ", with seeded random inputs" : ""));

  const std::size_t own_outputs = source.model ? source.model->own_outputs : outputs.size();
  if (!flags.output_dir.empty()) {
    OutputFolder files(output_files, flags.output_dir, inputs);
    for (std::size_t i = 0; i < own_outputs; ++i) files.add(fmt::format("output_{}.npy", i), to_npy(outputs[i]));
    files.commit();
  }
  if (!flags.dump_dir.empty()) dump_tensors(*source.model, outputs, flags.dump_dir, inputs);
  if (flags.top > 0 || labels) {
    print_top(plan.outputs.at(0), outputs.at(0), labels, flags);
  } else {
    std::vector<Row> rows{{"output", "shape", "type", "min", "mean", "max"}};
    for (std::size_t i = 0; i < own_outputs; ++i) rows.push_back(summary_of(plan.outputs[i].name, outputs[i]));
    fmt::print("{}", table_text(rows, "lllrrr"));
  }
  if (!flags.check) return success;
  fmt::print("\n");
  return check_kernels(bench, ran, outputs) ? success : check_failed;
}

}  // namespace weft::tools
