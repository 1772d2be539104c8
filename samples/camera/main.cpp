// camera [FRAME.nv21] [WIDTHxHEIGHT]: classifies an NV21 frame, or else a test pattern. The size is 640x480 by default.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <vision.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>
#include <weft/runtime.hpp>

#include "frame.h"

namespace {

/// Rows of luma, then half as many of interleaved V and U, each padded to `pitch()` bytes.
struct Frame {
  int width = 640;
  int height = 480;
  std::vector<char> bytes;

  int pitch() const { return (width / row_alignment + 1) * row_alignment; }
  int chroma_rows() const { return (height + 1) / 2; }
  int chroma_columns() const { return (width + 1) / 2; }
};

/// Stands in for the camera.
Frame capture(int argc, char** argv) {
  Frame frame;
  const char* path = nullptr;
  for (int i = 1; i < argc; ++i) {
    int width = 0, height = 0;
    char more = 0;
    if (std::sscanf(argv[i], "%5dx%5d%c", &width, &height, &more) == 2) {
      frame = {width, height, {}};
    } else {
      path = argv[i];
    }
  }
  const std::string size = std::to_string(frame.width) + "x" + std::to_string(frame.height);
  if (std::min(frame.width, frame.height) < 1 || std::max(frame.width, frame.height) > longest_side)
    throw std::runtime_error("each side is from 1 to " + std::to_string(longest_side) + ", and the size is " + size);

  const size_t pitch = frame.pitch();
  const int rows = frame.height + frame.chroma_rows();
  frame.bytes.resize(pitch * rows);
  for (size_t i = 0; i < frame.bytes.size(); ++i) frame.bytes[i] = static_cast<char>(i % pitch / 3 + i / pitch / 8);
  if (!path) return frame;
  std::ifstream file(path, std::ios::binary);
  for (int row = 0; row < rows; ++row)
    file.read(&frame.bytes[row * pitch], row < frame.height ? frame.width : 2 * frame.chroma_columns());
  if (!file || file.peek() != EOF) throw std::runtime_error("cannot read a " + size + " NV21 frame from " + path);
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

  Frame frame = capture(argc, argv);
  int64_t shape[] = {frame.height, frame.width};
  int64_t strides[] = {frame.pitch(), 1};
  int64_t chroma_shape[] = {frame.chroma_rows(), frame.chroma_columns(), 2};
  int64_t chroma_strides[] = {frame.pitch(), 2, 1};
  DLTensor luma = vision_prepare_input_0(kDLCPU, frame.bytes.data(), shape);
  DLTensor chroma = vision_prepare_input_1(kDLCPU, frame.bytes.data(), chroma_shape);
  luma.strides = strides;
  chroma.strides = chroma_strides;
  chroma.byte_offset = static_cast<uint64_t>(frame.pitch()) * frame.height;

  DLTensor output = vision_classify_output_0(kDLCPU, nullptr);
  std::vector<float> scores(element_count(output));
  output.data = scores.data();
  output.dtype = {kDLFloat, 32, 1};  // which the call checks

  const int side = std::min(frame.width, frame.height);
  check(vision_prepare(context.get(), &luma, &chroma, (frame.height - side) / 2, (frame.width - side) / 2, &image));
  check(vision_classify(context.get(), &image, &output));

  const auto best = std::max_element(scores.begin(), scores.end());
  std::printf("class %td, score %.4f, on %s\n", best - scores.begin(), *best, context.device_name().c_str());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "camera: %s\n", error.what());
  return 1;
}
