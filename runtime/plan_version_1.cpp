// The fields are listed here again, so that today's format can change while this one does not.

#include "runtime/plan_version_1.h"

#include "runtime/archive.h"

namespace weft::runtime {
namespace {

constexpr Format version_1_format{"WEFTPLAN", 1, "Weft plan"};

class Version1Reader {
 public:
  explicit Version1Reader(Reader reader) : in_(reader) {}

  Plan plan() {
    Plan plan;
    Requirements& needs = plan.requirements;
    in_(plan.name, plan.target, needs.opencl_c_version, needs.extensions, needs.architecture);
    read(plan.inputs);
    read(plan.outputs);
    read(plan.scalars);
    in_(plan.arena_bytes);
    read(plan.kernels);
    read(plan.launches);
    read(plan.images);
    in_(plan.may_replay, plan.launches_per_flush, plan.code, plan.constants);
    plan.offset_bits = 64;
    return plan;
  }

 private:
  template <class T>
  void read(std::vector<T>& items) {
    for (auto count = in_.read<uint64_t>(); count > 0; --count) read(items.emplace_back());
  }
  template <class T>
  void read(std::optional<T>& item) {
    if (in_.read<bool>()) read(item.emplace(T{}));
  }
  void read(DLDataType& type) { in_(type.code, type.bits, type.lanes); }
  void read(Pitch& pitch) { in_(pitch.axis, pitch.max); }
  void read(Quantization& quantization) { in_(quantization.scale, quantization.zero_point); }
  void read(TensorInfo& tensor) {
    in_(tensor.name);
    read(tensor.type);
    in_(tensor.shape);
    read(tensor.pitch);
    read(tensor.quantization);
  }
  void read(ScalarInfo& scalar) {
    in_(scalar.name);
    read(scalar.type);
    in_(scalar.min, scalar.max);
  }
  void read(Kernel& kernel) {
    in_(kernel.name, kernel.source, kernel.groups, kernel.threads, kernel.local_bytes, kernel.entry);
  }
  void read(Image& image) { in_(image.width, image.height, image.channel_bits, image.constant); }
  void read(Argument& argument) { in_(argument.kind, argument.index, argument.offset, argument.size); }
  void read(Launch& launch) {
    in_(launch.kernel, launch.label, launch.flops, launch.bytes_moved);
    read(launch.arguments);
  }

  Reader in_;
};

}  // namespace

bool is_version_1_plan(std::span<const std::byte> data) { return version_1_format.matches(data); }

Plan migrate_version_1_plan(std::span<const std::byte> data) {
  return Version1Reader(version_1_format.open(data)).plan();
}

}  // namespace weft::runtime
