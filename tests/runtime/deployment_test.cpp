// The runtime in processes of its own: the cache, missing drivers, threads and exit.
#include <gmock/gmock.h>
#include <unistd.h>

#include <functional>

#include "runtime/files.h"
#include "tests/support/system.h"

namespace weft::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::SizeIs;

class Deployment : public ::testing::Test {
 protected:
  std::string command(const std::string& arguments, const std::string& prefix = "",
                      const std::string& program = WEFT_PROBE) const {
    return "env WEFT_CACHE_DIR=" + shell_word(cache) + " " + prefix + " " + shell_word(program) + " " + arguments;
  }

  static std::string succeeds(const std::string& command) {
    const ShellResult result = shell(command);
    EXPECT_EQ(result.status, 0) << result.output;
    return result.output;
  }

  std::string without_device(const std::string& environment) const {
    const ShellResult result = shell(command("once", environment));
    EXPECT_EQ(result.status, 3) << result.output;
    EXPECT_THAT(result.output, AllOf(HasSubstr("status 3: no OpenCL device was found"), HasSubstr("apt install")));
    return result.output;
  }

  TemporaryFolder folder;
  std::string cache = folder / "not/yet/made";
};

TEST_F(Deployment, OnlyTheFirstProcessAndANewDriverBuildFromSource) {
  EXPECT_THAT(succeeds(command("once")), AllOf(HasSubstr("source=1 binary=0"), HasSubstr("log 0: building")));
  EXPECT_THAT(succeeds(command("once")), AllOf(HasSubstr("source=0 binary=1"), HasSubstr("log 0: loaded")));
  EXPECT_THAT(succeeds(command("once")), HasSubstr("source=0 binary=1"));
  EXPECT_THAT(succeeds(command("once 99.1")), HasSubstr("source=1 binary=0"));
  EXPECT_THAT(succeeds(command("once 99.1")), HasSubstr("source=0 binary=1"));
}

TEST_F(Deployment, DamagedCacheEntriesNeverReachTheDriver) {
  succeeds(command("once"));
  ASSERT_THAT(list_folder(cache), SizeIs(1));
  const std::string entry = list_folder(cache)[0];
  const std::function<void(runtime::Bytes&)> damages[] = {
      [](runtime::Bytes& bytes) { bytes.clear(); },
      [](runtime::Bytes& bytes) { bytes.resize(bytes.size() / 2); },
      [](runtime::Bytes& bytes) { bytes[bytes.size() / 2] ^= std::byte{1}; },
  };
  for (const auto& damage : damages) {
    runtime::Bytes bytes = runtime::read_file(entry);
    damage(bytes);
    runtime::replace_file(entry, bytes);
    EXPECT_THAT(succeeds(command("once")),
                AllOf(HasSubstr("source=1 binary=0"), HasSubstr("log 1: ignoring " + entry)));
  }
  EXPECT_THAT(succeeds(command("once")), HasSubstr("source=0 binary=1")) << "the entry was not mended";
}

TEST_F(Deployment, AReadOnlyCacheFolderOnlyWarns) {
  runtime::make_folders(cache);
  succeeds("chmod a-w " + shell_word(cache));
  // Permissions bind root only once it gives up its right to override them.
  const std::string prefix = geteuid() == 0 ? "setpriv --bounding-set=-dac_override --inh-caps=-dac_override" : "";
  if (shell(prefix + " touch " + shell_word(cache + "/file")).output.find("Permission denied") == std::string::npos) {
    GTEST_SKIP() << "no folder is read-only for this user";
  }
  EXPECT_THAT(succeeds(command("once", prefix)), HasSubstr("log 1: the kernels were not cached"));
  EXPECT_THAT(list_folder(cache), SizeIs(0));
}

TEST_F(Deployment, AnEmptyCacheFolderNameTurnsTheCacheOff) {
  cache = "";
  succeeds(command("once", "XDG_CACHE_HOME=" + shell_word(folder.path())));
  EXPECT_THAT(list_folder(folder / "weft"), SizeIs(0));
  succeeds("env -u WEFT_CACHE_DIR XDG_CACHE_HOME=" + shell_word(folder.path()) + " " + shell_word(WEFT_PROBE) +
           " once");
  EXPECT_THAT(list_folder(folder / "weft"), SizeIs(1));
}

TEST_F(Deployment, EightProcessesStartTogether) {
  succeeds("pids=; for i in 1 2 3 4 5 6 7 8; do " + command("once") +
           " & pids=\"$pids $!\"; done; for pid in $pids; do wait $pid || exit 1; done");
  EXPECT_THAT(list_folder(cache), SizeIs(1));
  EXPECT_THAT(succeeds(command("once")), HasSubstr("source=0 binary=1"));
}

TEST_F(Deployment, WithNoOpenClLibraryTheProgramStartsAndSaysWhatItTried) {
  EXPECT_THAT(succeeds("readelf -d " + shell_word(WEFT_PROBE)),
              AllOf(HasSubstr("NEEDED"), Not(HasSubstr("libOpenCL"))));
  EXPECT_THAT(without_device("WEFT_OPENCL_LIBRARY=libabsent.so"), HasSubstr("libabsent.so (WEFT_OPENCL_LIBRARY): "));
}

TEST_F(Deployment, ALibraryNeedsOnlyTheFunctionsOfOpenCl11) {
  EXPECT_THAT(
      succeeds("nm -D " + shell_word(WEFT_SHIM)),
      AllOf(HasSubstr("clCreateBuffer"), Not(HasSubstr("WithProperties")), Not(HasSubstr("clEnqueueFillBuffer"))));
  EXPECT_THAT(succeeds(command("once", "WEFT_OPENCL_LIBRARY=" + shell_word(WEFT_SHIM))), HasSubstr("source=1"));
  EXPECT_THAT(without_device("WEFT_OPENCL_LIBRARY=libm.so.6"), HasSubstr("lacks clGetPlatformIDs"));
}

TEST_F(Deployment, WithNoPlatformsEveryLibraryIsListed) {
  EXPECT_THAT(without_device("OCL_ICD_FILENAMES= OCL_ICD_VENDORS=" + shell_word(folder.path())),
              AllOf(HasSubstr("in this process: has no platforms"), HasSubstr("libOpenCL.so.1: has no platforms")));
}

TEST_F(Deployment, EightThreadsAreCleanUnderThreadSanitizer) {
  // The sanitizer cannot see inside the driver, and GCC 12's cannot cope with the wider randomisation of new kernels.
  const std::string fixed_addresses = shell("setarch -R true").status == 0 ? " setarch -R" : "";
  EXPECT_THAT(
      succeeds(command("threads", "TSAN_OPTIONS=ignore_noninstrumented_modules=1" + fixed_addresses, WEFT_TSAN_PROBE)),
      AllOf(HasSubstr("live=0"), Not(HasSubstr("ThreadSanitizer"))));
}

TEST_F(Deployment, StaticDestructorsMakeNoOpenClCall) {
  EXPECT_THAT(succeeds(command("exit-with-models")), AllOf(HasSubstr("live="), Not(HasSubstr("live=0"))));
}

}  // namespace
}  // namespace weft::testing
