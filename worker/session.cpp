#include "worker/session.h"

#include <algorithm>
#include <list>
#include <map>

#include "runtime/argument_checks.h"
#include "runtime/executable.h"
#include "runtime/opencl/driver.h"
#include "worker/protocol.h"

namespace weft::worker {
namespace {

using runtime::Blob;
using runtime::Bytes;
using runtime::Error;

constexpr uint64_t kept_input_bytes = 256 << 20;

struct DeviceInput {
  uint64_t key;
  uint64_t bytes;
  std::shared_ptr<_cl_mem> buffer;
};

struct LoadedPlan {
  runtime::Executable executable;
  std::vector<std::shared_ptr<const void>> inputs;  // each a cl_mem, or the bytes themselves for a CPU
  std::vector<std::shared_ptr<Bytes>> outputs;

  void fetch_outputs() {
    executable.fetch_outputs();
    executable.context().finish();
  }
};

Bytes success(const auto&... result) { return make_message(std::optional<Failure>(), result...); }
Bytes failure(Failure failure) { return make_message(std::optional(std::move(failure))); }

}  // namespace

struct Session::State {
  std::string default_device;
  std::shared_ptr<runtime::Context> context;
  std::map<BlobKey, Blob> blobs;
  std::list<DeviceInput> device_inputs;  // the most recently used first
  std::map<uint64_t, LoadedPlan> plans;

  template <class Value>
  static Value& find(std::map<uint64_t, Value>& map, uint64_t key, const std::string& what) {
    const auto found = map.find(key);
    if (found == map.end()) throw Error(WEFT_INVALID_ARGUMENT, "the worker holds no such " + what);
    return found->second;
  }

  Bytes dispatch(runtime::Reader request) {
    const auto command = request.read<Command>();
    const auto update = request.read<BlobUpdate>();
    for (const BlobKey key : update.forget) blobs.erase(key);
    for (const Blob& blob : update.add) blobs[runtime::checksum(*blob)] = blob;

    const auto plan = [&]() -> LoadedPlan& { return find(plans, request.read<uint64_t>(), "plan"); };
    switch (command) {
      case Command::open: {
        open(request.read<std::string>());
        context->set_threads(request.read<uint32_t>());
        return success(context->device());
      }
      case Command::load: load(request.read<LoadRequest>()); return success();
      case Command::unload: plans.erase(request.read<uint64_t>()); return success();
      case Command::time_runs: {
        runtime::Executable& executable = plan().executable;
        return success(time_runs(executable, request.read<runtime::RunTiming>()));
      }
      case Command::time_launches: {
        runtime::Executable& executable = plan().executable;
        return success(time_launches(executable, request.read<runtime::LaunchTiming>()));
      }
      case Command::outputs: {
        LoadedPlan& loaded = plan();
        loaded.fetch_outputs();
        return success(std::vector<Blob>(loaded.outputs.begin(), loaded.outputs.end()));
      }
      case Command::status: plan().executable.report_failed_check(); return success();
      case Command::compare: {
        LoadedPlan& loaded = plan();
        return success(compare(loaded, request.read<std::vector<BlobKey>>()));
      }
    }
    throw Error(WEFT_INVALID_ARGUMENT, "the worker does not know this command");
  }

  void open(const std::string& device) {
    if (!context) context = runtime::Context::create(device.empty() ? default_device : device);
  }

  Blob host_input(const runtime::Port& port, const InputSource& source) {
    const Blob data = source.blob ? find(blobs, *source.blob, "blob")
                                  : std::make_shared<const Bytes>(seeded_data(port.info, source.seed));
    if (const uint64_t bytes = dense_bytes(port.info); data->size() != bytes) {
      port.reject("takes " + std::to_string(bytes) + " bytes, but was given " + std::to_string(data->size()));
    }
    return data;
  }

  std::shared_ptr<_cl_mem> device_input(const runtime::Port& port, const InputSource& source) {
    const uint64_t bytes = dense_bytes(port.info);
    const uint64_t key = runtime::checksum(make_message(source, port.info.type.code, port.info.type.bits, bytes));
    const auto kept = std::find_if(device_inputs.begin(), device_inputs.end(),
                                   [&](const DeviceInput& input) { return input.key == key; });
    if (kept != device_inputs.end()) {
      device_inputs.splice(device_inputs.begin(), device_inputs, kept);
      return kept->buffer;
    }
    const Blob data = host_input(port, source);
    // Written and not created as a copy, which a driver may put off until the first launch, when time is dear.
    std::shared_ptr<_cl_mem> buffer = create_buffer(context->driver(), bytes, port.name());
    if (bytes > 0) {
      runtime::check(runtime::opencl().clEnqueueWriteBuffer(context->driver().queue.get(), buffer.get(), CL_TRUE, 0,
                                                            bytes, data->data(), 0, nullptr, nullptr),
                     "clEnqueueWriteBuffer", port.name());
    }
    uint64_t total = 0;
    device_inputs.remove_if([&](const DeviceInput& input) { return (total += input.bytes) > kept_input_bytes; });
    device_inputs.push_front({key, bytes, buffer});
    return buffer;
  }

  void load(const LoadRequest& request) {
    open({});
    runtime::Plan whole = runtime::parse_plan(request.plan);
    runtime::check_count(whole, "input", whole.inputs.size(), request.inputs.size());
    whole.constants.clear();
    for (const BlobKey key : request.constants) whole.constants.push_back(find(blobs, key, "blob"));

    LoadedPlan loaded{{context, std::move(whole), {.use_cache = request.use_cache}}};
    const runtime::Plan& plan = loaded.executable.plan();
    std::vector<DLTensor> inputs;
    std::vector<DLTensor> outputs;
    for (size_t i = 0; i < plan.inputs.size(); ++i) {
      const runtime::Port port{plan, "input", plan.inputs[i]};
      if (plan.is_for_cpu()) {
        const Blob data = host_input(port, request.inputs[i]);
        loaded.inputs.emplace_back(data, data->data());
      } else {
        loaded.inputs.push_back(device_input(port, request.inputs[i]));
      }
      inputs.push_back(host_tensor(plan.inputs[i], loaded.inputs.back().get()));
      inputs.back().device.device_type = plan.is_for_cpu() ? kDLCPU : kDLOpenCL;
    }
    for (const runtime::TensorInfo& output : plan.outputs) {
      loaded.outputs.push_back(std::make_shared<Bytes>(dense_bytes(output)));
      outputs.push_back(host_tensor(output, loaded.outputs.back()->data()));
    }
    loaded.executable.bind({inputs, outputs, request.scalars});
    loaded.executable.poison();
    plans.insert_or_assign(request.id, std::move(loaded));
  }

  std::vector<Difference> compare(LoadedPlan& loaded, const std::vector<BlobKey>& expected) {
    const runtime::Plan& plan = loaded.executable.plan();
    runtime::check_count(plan, "output", plan.outputs.size(), expected.size());
    loaded.fetch_outputs();
    std::vector<Difference> differences(expected.size());
    for (size_t i = 0; i < expected.size(); ++i) {
      differences[i] = compare_data(plan.outputs[i].type, *loaded.outputs[i], *find(blobs, expected[i], "blob"));
    }
    return differences;
  }
};

Session::Session(std::string device) : state_(std::make_unique<State>(State{std::move(device)})) {}
Session::~Session() = default;

Bytes Session::answer(std::span<const std::byte> request) {
  try {
    return state_->dispatch(message_format.open(request));
  } catch (const runtime::GroupSizeError& error) {
    return failure({error.status(), error.what(), error.kernel, error.threads, error.limit});
  } catch (const Error& error) {
    return failure({error.status(), error.what()});
  } catch (const std::bad_alloc&) {
    return failure({WEFT_OUT_OF_MEMORY, "the worker is out of host memory"});
  } catch (const std::exception& error) {
    return failure({WEFT_DRIVER_ERROR, error.what()});
  }
}

}  // namespace weft::worker
