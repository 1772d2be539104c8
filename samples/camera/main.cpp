// camera [FRAME.nv21]: classifies a 640x480 NV21 frame, or else a test pattern.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <vision.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <vector>
#include <weft/runtime.hpp>

#include "frame.h"

namespace {

constexpr int pitch = 704;

/// Stands in for the camera: rows of luma, then half as many of interleaved V and U, each padded to `pitch` bytes.
std::vector<char> capture(const char* path) {
  std::vector<char> frame(pitch * frame_height * 3 / 2);
  for (size_t i = 0; i < frame.size(); ++i) frame[i] = static_cast<char>(i % pitch / 3 + i / pitch / 8);
  if (!path) return frame;
  std::ifstream file(path, std::ios::binary);
  for (size_t row = 0; row < frame.size(); row += pitch) file.read(&frame[row], frame_width);
  if (!file || file.peek() != EOF)
    throw std::runtime_error(std::string("cannot read a 640x480 NV21 frame from ") + path);
  return frame;
}

size_t element_count(const DLTensor& tensor) {
  size_t count = 1;
  for (int axis = 0; axis < tensor.ndim; ++axis) count *= tensor.shape[axis];
  return count;
}

}  // namespace

int main(int argc, char** argv) try {
  using weft::rt::check;
  const weft::rt::Context context;
  check(vision_load(context.get()));

  // The image passes from the operator to the model in this buffer, and never visits the host.
  DLTensor image = vision_prepare_output_0(kDLOpenCL, nullptr);
  const std::unique_ptr<_cl_mem, decltype(&clReleaseMemObject)> buffer(
      clCreateBuffer(context.cl_context(), CL_MEM_READ_WRITE, element_count(image) * sizeof(float), nullptr, nullptr),
      clReleaseMemObject);
  image.data = buffer.get();

  std::vector<char> frame = capture(argc > 1 ? argv[1] : nullptr);
  int64_t strides[] = {pitch, 1};
  int64_t chroma_strides[] = {pitch, 2, 1};
  DLTensor luma = vision_prepare_input_0(kDLCPU, frame.data());
  DLTensor chroma = vision_prepare_input_1(kDLCPU, frame.data());
  luma.strides = strides;
  chroma.strides = chroma_strides;
  chroma.byte_offset = uint64_t{pitch} * frame_height;

  DLTensor output = vision_classify_output_0(kDLCPU, nullptr);
  std::vector<float> scores(element_count(output));
  output.data = scores.data();
  output.dtype = {kDLFloat, 32, 1};  // which the call checks

  check(vision_prepare(context.get(), &luma, &chroma, (frame_width - frame_height) / 2, &image));
  check(vision_classify(context.get(), &image, &output));

  const auto best = std::max_element(scores.begin(), scores.end());
  std::printf("class %td, score %.4f, on %s\n", best - scores.begin(), *best, context.device_name().c_str());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "camera: %s\n", error.what());
  return 1;
}
