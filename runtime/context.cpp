#include "runtime/context.h"

#include <cstdlib>

#include "runtime/error.h"
#include "runtime/opencl.h"

namespace weft::runtime {
namespace {

std::string default_cache_dir() {
  if (const char* dir = std::getenv("WEFT_CACHE_DIR")) return dir;
  if (const char* dir = std::getenv("XDG_CACHE_HOME"); dir && *dir) return std::string(dir) + "/weft";
  if (const char* dir = std::getenv("HOME"); dir && *dir) return std::string(dir) + "/.cache/weft";
  return {};
}

}  // namespace

Context::Context(std::unique_ptr<Driver> driver, DeviceInfo device)
    : driver_(std::move(driver)), device_(std::move(device)), cache_dir_(default_cache_dir()) {}

Context::~Context() = default;

std::shared_ptr<Context> Context::create(std::string_view selector) {
  DeviceInfo info = select_device(selector);
  const OpenCl& cl = opencl();
  auto driver = std::make_unique<Driver>();
  driver->device = device_ids(cl).at(info.index);
  const auto platform = WEFT_QUERY(cl_platform_id, clGetDeviceInfo, driver->device, CL_DEVICE_PLATFORM);
  const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(platform),
                                              0};
  cl_int status = CL_SUCCESS;
  driver->context.reset(cl.clCreateContext(properties, 1, &driver->device, nullptr, nullptr, &status));
  check(status, "clCreateContext", info.name);
  driver->queue.reset(cl.clCreateCommandQueue(driver->context.get(), driver->device, 0, &status));
  check(status, "clCreateCommandQueue", info.name);
  return std::shared_ptr<Context>(new Context(std::move(driver), std::move(info)));
}

std::shared_ptr<Context> Context::adopt(cl_command_queue queue) {
  if (WEFT_QUERY(cl_command_queue_properties, clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES) &
      CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) {
    throw Error(WEFT_INVALID_ARGUMENT, "the queue is out-of-order, but a plan's kernels must run in order");
  }
  auto driver = std::make_unique<Driver>();
  driver->device = WEFT_QUERY(cl_device_id, clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE);
  const auto context = WEFT_QUERY(cl_context, clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT);
  check(opencl().clRetainContext(context), "clRetainContext");
  driver->context.reset(context);
  check(opencl().clRetainCommandQueue(queue), "clRetainCommandQueue");
  driver->queue.reset(queue);
  DeviceInfo info = describe_device(driver->device);
  return std::shared_ptr<Context>(new Context(std::move(driver), std::move(info)));
}

void Context::finish() const { check(opencl().clFinish(driver_->queue.get()), "clFinish"); }

void Context::log(weft_log_level level, const std::string& message) const {
  if (log_) log_(level, message);
}

}  // namespace weft::runtime
