// The parts of the programs that are best tested from inside.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <stb/stb_image_write.h>

#include "codegen/module.h"
#include "runtime/error.h"
#include "tests/support/opencl_shim.h"
#include "tests/support/system.h"
#include "tools/kernel_check.h"
#include "tools/npy.h"
#include "tools/photo.h"
#include "tools/terminal.h"

namespace weft::tools {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

std::string npy_file(const std::string& header, const std::string& data) {
  return std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) + '\0' + header + data;
}

TEST(Npy, RoundTripsEveryTypeAndRank) {
  for (const Type type : {boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, f32}) {
    for (const Shape& shape : {Shape{}, Shape{5}, Shape{2, 0}, Shape{2, 3, 4}}) {
      const Buffer buffer = Buffer::random(type, shape);
      EXPECT_EQ(parse_npy(to_npy(buffer), "x"), buffer);
      EXPECT_EQ((to_npy(buffer).size() - buffer.bytes().size()) % 64, 0);
    }
  }
  EXPECT_THAT(to_npy(Buffer(u8, {5})), HasSubstr("{'descr': '|u1', 'fortran_order': False, 'shape': (5,), }"));
}

TEST(Npy, ReadsBigEndianAndFortranOrder) {
  const std::string file =
      npy_file("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3)}", {"\0\1\0\4\0\2\0\5\0\3\0\6", 12});
  EXPECT_EQ(parse_npy(file, "x"), Buffer(i16, {2, 3}, {1, 2, 3, 4, 5, 6}));
}

TEST(Npy, NamesWhatIsWrongWithAFile) {
  const std::string whole = to_npy(Buffer(f32, {3}));
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT([&] { parse_npy(whole.substr(0, size), "x.npy"); },
                ThrowsMessage<runtime::Error>(HasSubstr("'x.npy'")));
  }
  const auto parse = [](const char* type, const char* shape) {
    return [=] {
      parse_npy(npy_file(fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': {}}}", type, shape), ""), "x");
    };
  };
  EXPECT_THAT(parse("<f8", "(0,)"), ThrowsMessage<runtime::Error>(HasSubstr("float64")));
  EXPECT_THAT(parse("<f4", "(-1,)"), ThrowsMessage<runtime::Error>(HasSubstr("its shape is (-1,)")));
  EXPECT_THAT(parse("<f4", "(999999, 999999)"), ThrowsMessage<runtime::Error>(HasSubstr("0 bytes of data")));
}

TEST(Photo, FollowsTheInputsLayoutAndType) {
  std::string png, pixels;
  for (int i = 0; i < 8 * 6; ++i) pixels += "\xff\x33\x66";
  const auto append = [](void* text, void* data, int size) {
    static_cast<std::string*>(text)->append(static_cast<char*>(data), size);
  };
  stbi_write_png_to_func(append, &png, 8, 6, 3, pixels.data(), 0);
  const auto read = [&](Type type, const Shape& shape, const PhotoFlags& flags = {}) {
    return read_photo(png, "p.png", {"image", ir::to_dlpack(type), shape, {}, runtime::Quantization{0.5F, -3}}, flags);
  };
  EXPECT_EQ(read(u8, {1, 1, 2, 3}).values, Buffer(u8, {1, 1, 2, 3}, {255, 51, 102, 255, 51, 102}));
  EXPECT_EQ(read(i8, {2, 1, 1, 3}).values, Buffer(i8, {2, 1, 1, 3}, {127, -77, -26, 127, -77, -26}));
  EXPECT_EQ(read(i8, {1, 1, 3}, {.mean = {51}, .std = {3}}).values, Buffer(i8, {1, 1, 3}, {127, -3, 31}));
  EXPECT_EQ(read(f32, {1, 3, 1, 2}).values, Buffer(f32, {1, 3, 1, 2}, {1, 1, 0.2, 0.2, 0.4, 0.4}));
  const Photo swapped = read(f32, {1, 3, 1, 2}, {.mean = {2, 1, 5}, .bgr = true});
  EXPECT_EQ(swapped.values, Buffer(f32, {1, 3, 1, 2}, {100, 100, 50, 50, 250, 250}));
  EXPECT_EQ(swapped.account,
            "'p.png' (8x6) is resized to 2x1, as BGR with channels first; each f32 is byte - [2, 1, 5]");

  EXPECT_THAT([&] { read(f32, {1, 9, 9, 9}); }, ThrowsMessage<runtime::Error>(HasSubstr("no image")));
  EXPECT_THAT([&] { read(f32, {1, 1, 3}, {.std = {0}}); }, ThrowsMessage<runtime::Error>(HasSubstr("--std")));
  png.resize(40);
  EXPECT_THAT([&] { read(f32, {1, 1, 3}); }, ThrowsMessage<runtime::Error>(HasSubstr("cannot decode")));
}

constexpr const char* product = "op:matmul,m=256,n=256,k=8";

TEST(Workbench, ReschedulesOnlyADefaultScheduleWhenTheDeviceRefusesItsGroups) {
  const CommonFlags flags{.target = "opencl"};
  const Source source = load_source(product, {});
  const Build first = Workbench(flags).build(source);
  const std::uint32_t limit = first.plan.kernels.at(0).threads / 2;
  ASSERT_GT(limit, 0);

  const testing::ScopedFaults faults({.launch_threads = limit});
  Workbench bench(flags);
  const Workbench::Ran ran = bench.run(source, {});
  EXPECT_LE(ran.build.plan.kernels.at(0).threads, limit);
  EXPECT_LT(relative_error(bench.outputs(ran.id, ran.build.plan)[0],
                           evaluate(source.schedule->pipeline(), ran.inputs.tensors)[0]),
            1e-5);
  for (const Source& fixed : {Source{"by hand", first.schedule, true}, Source{.name = "stored", .plan = first.plan}}) {
    EXPECT_THAT([&] { Workbench(flags).run(fixed, {}); },
                ThrowsMessage<runtime::GroupSizeError>(HasSubstr("max_threads")));
  }
}

TEST(Workbench, TheCheckFailsOnAWrongOutput) {
  const CommonFlags flags{.target = "opencl"};
  Workbench bench(flags);
  const Workbench::Ran ran = bench.run(load_source(product, {}), {});
  std::vector<Buffer> outputs = bench.outputs(ran.id, ran.build.plan);
  EXPECT_TRUE(check_kernels(bench, ran, outputs));
  outputs[0].set(77, outputs[0].get(77) + 0.1);
  EXPECT_FALSE(check_kernels(bench, ran, outputs));
}

}  // namespace
}  // namespace weft::tools
