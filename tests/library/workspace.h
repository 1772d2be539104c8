// What the tests that build other projects share.
#pragma once

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <string>

#include "tests/support/system.h"

namespace weft::testing {

class Workspace : public ::testing::Test {
 protected:
  /// Runs in the test's folder, and returns the output.
  std::string succeeds(const std::string& command) const {
    const ShellResult result = shell("cd " + shell_word(folder.path()) + " && " + command);
    EXPECT_EQ(result.status, 0) << command << "\n" << result.output;
    return result.output;
  }

  TemporaryFolder folder;
};

/// A machine that qemu plays, with Oclgrind for its device.
struct Machine {
  const char* processor;
  const char* toolchain;
  const char* debian;
  int pointer_bits;

  std::string sysroot() const { return shell_word(fmt::format("{}/sysroot-{}", WEFT_BINARY_DIR, debian)); }

  bool is_installed() const {
    return shell(
               fmt::format("test -s {}/vendors/oclgrind.icd && which {}-g++ qemu-{}", sysroot(), toolchain, processor))
               .status == 0;
  }
  std::string needs() const {
    return fmt::format("needs qemu-user, g++-{}, and: scripts/arm-sysroot {} {}", toolchain, debian, sysroot());
  }

  std::string cmake_flags() const {
    return fmt::format("-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_C_COMPILER={0}-gcc -DCMAKE_CXX_COMPILER={0}-g++", toolchain);
  }

  /// The start of a command. It names the driver's file, as a 32-bit loader under qemu cannot list a folder.
  std::string qemu() const {
    return fmt::format(
        "env -u WEFT_DEVICE OCLGRIND_DISABLE_PCH=1 OCL_ICD_VENDORS={0}/vendors/oclgrind.icd "
        "WEFT_CACHE_DIR= qemu-{1} -L {0} ",
        sysroot(), processor);
  }
};

inline constexpr Machine arm32{"arm", "arm-linux-gnueabihf", "armhf", 32};
inline constexpr Machine arm64{"aarch64", "aarch64-linux-gnu", "arm64", 64};

}  // namespace weft::testing
