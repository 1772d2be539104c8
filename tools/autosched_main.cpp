#include "tools/flags.h"
#include "worker/allocator.h"

int main(int argc, char** argv) {
  using namespace weft::tools;
  weft::worker::reuse_freed_memory();
  CLI::App app("Measures schedules for each kernel, and records them for --schedules. Run it again to resume.",
               "autosched");
  std::string source;
  CommonFlags common;
  TuneFlags flags;
  app.add_option("SOURCE", source, source_help);
  app.add_option("-o,--schedules", flags.records, "The records to add to")->required()->type_name("FILE.jsonl");
  app.add_option("--time", flags.time, "Such as 90s, 5m or 1h. Default: 60s, or no limit with --trials")
      ->type_name("TIME");
  app.add_option("--trials", flags.trials, "For each kernel, with those already recorded")
      ->check(positive())
      ->type_name("N");
  app.add_option("--search", flags.search, "Default: guided")
      ->check(CLI::IsMember({"guided", "random", "grid"}).description(""))
      ->type_name("guided|random|grid");
  app.add_option("--jobs", flags.jobs, "Workers. Default: one on each core, up to 16; two on another machine")
      ->check(CLI::Range(1, 256).description(""))
      ->type_name("N");
  app.add_option("--seed", flags.seed, "Of the search")->type_name("N");
  app.add_option("--timeout", flags.timeout, "For building or running one candidate")
      ->capture_default_str()
      ->type_name("SECONDS");
  app.add_flag("--print-cpp", flags.print_cpp, "Print the best schedule as C++");
  app.add_flag("--compact", flags.compact, "Keep only the best record of each kernel. Needs no SOURCE");
  app.add_flag("--replay", flags.replay, "Compare guided with random search on the recorded trials");
  add_common_flags(app, common);
  add_examples(app, {"autosched model.tflite -o tuned.jsonl --time 60s",
                     "autosched op:matmul,m=512,n=512,k=512 -o tuned.jsonl --trials 200 --print-cpp",
                     "autosched model.onnx -o phone.jsonl --remote 'adb shell -T /data/local/tmp/weft-worker'",
                     "autosched -o tuned.jsonl --compact"});
  return run_program(app, argc, argv, [&] { return tune_command(source, common, flags); });
}
