// Each worker has a thread, which picks a candidate, compiles it, has it measured and records it, over and over. The
// threads meet only to choose a kernel and to take turns at the device.
#include "autoscheduler/tune/tuner.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <deque>
#include <thread>

#include "autoscheduler/partition/images.h"
#include "autoscheduler/tune/budget.h"
#include "autoscheduler/tune/measure.h"
#include "autoscheduler/tune/search.h"
#include "codegen/plan/module.h"
#include "codegen/runtime_errors.h"
#include "dsl/error.h"
#include "runtime/cpu/host.h"

namespace weft {
namespace autoscheduler {
namespace {

constexpr int ranked_count = 384;
constexpr int least_trials = 3;           // that each kernel gets before any gets more,
constexpr double fair_chance = 0.3;       // or one, if it is less likely than this to be used
constexpr double no_chance = 0.01;        // at which a guided search drops a kernel
constexpr int patience = 250;             // trials without a gain, after which a guided search gives a kernel up
constexpr double worthwhile_gain = 0.99;  // of the best time
constexpr double grace_seconds = 2;       // for the trials that are under way when time is up
constexpr int restart_attempts = 3;
constexpr double longest_farm_outage = 120;  // seconds
constexpr double assumed_cycles_per_us = 1000;
constexpr std::size_t kept_detail = 600;

struct Kernel {
  explicit Kernel(Task task) : task(std::move(task)) {}

  Task task;  // the first trial gives it its weights
  std::vector<const Record*> earlier_trials;

  std::mutex search_mutex;
  std::optional<Reference> reference;  // these three are made by the kernel's first trial
  std::unique_ptr<Space> space;
  std::optional<KernelSearch> search;

  // Under the tuner's mutex.
  KernelTuning tuning;
  NamedConfig winner;
  double estimated_microseconds = 0;
  int under_way = 0;
  int stale_trials = 0;
  bool exhausted = false;
};

struct Candidate {
  Config config;
  bool is_default = false;
  bool is_recorded = false;  // a default that runs again only for its output
};

/// A profile that names a device stands for it: times from another would pass for its own.
void require_matching_device(const Target& target, const runtime::DeviceInfo& device) {
  if (target.is_cpu()) {
    for (const std::string& set : target.extensions) {
      if (device.has_extension(set)) continue;
      fail(
          "wrong-device", {},
          fmt::format("cannot tune for target '{}' on the device '{}', which lacks {}", target.name, device.name, set));
    }
    return;
  }
  if (target.name == Target{}.name || target.name == ir::target_of(device).name) return;
  try {
    Target::named(target.name);
  } catch (const Error&) {
    return;
  }
  fail("wrong-device", {}, fmt::format("cannot tune for target '{}' on the device '{}'", target.name, device.name),
       {"times from one device say nothing of another: tune on such a device, or for this one's own profile"});
}

/// Workers inherit this, so that Ctrl-C reaches the tuner alone and the trials under way are kept.
void block_interrupts() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

class Tuner {
 public:
  Tuner(const std::vector<Schedule>& schedules, const Target& target, const TuneOptions& options,
        const Toolchain& toolchain)
      : target_(target),
        options_(options),
        toolchain_(toolchain),
        end_(options.seconds > 0 ? start_ + options.seconds : INFINITY),
        workload_(find_workload(schedules, target)),
        log_(options.records),
        earlier_(read_records(options.records)),
        bench_{options.timeout_seconds, end_ + grace_seconds, options.address.farm.empty()} {
    std::map<std::string, Kernel*> by_key;
    for (const Task& task : workload_.tasks) {
      Kernel& kernel = kernels_.emplace_back(task);
      kernel.tuning = {.kernel = task.label, .flops = task.flops};
      by_key[task.key] = &kernel;
    }
    for (const Record& record : earlier_.trials) {
      const auto found = by_key.find(record.key);
      if (record.target != target.name || found == by_key.end()) continue;
      found->second->earlier_trials.push_back(&record);
      count(*found->second, record);
    }
    // To run again is to ask for more.
    for (Kernel& kernel : kernels_) kernel.stale_trials = std::min(kernel.stale_trials, patience / 2);
  }

  TuneReport run(int jobs) {
    std::vector<std::thread> threads;
    std::unique_lock lock(mutex_);
    running_ = std::ranges::any_of(kernels_, [&](const Kernel& kernel) { return is_open(kernel); }) ? jobs : 0;
    for (int i = 0; i < running_; ++i) threads.emplace_back([this] { run_thread(); });
    while (!finished_.wait_for(lock, std::chrono::milliseconds(200), [&] { return running_ == 0; })) {
      if (!options_.progress || error_) continue;
      const TuneReport now = report();
      lock.unlock();
      keeping_error([&] { options_.progress(now); });
      lock.lock();
    }
    for (std::thread& thread : threads) thread.join();
    if (error_) std::rethrow_exception(error_);
    if (lost_threads_ == jobs) std::rethrow_exception(start_error_);
    return report();
  }

 private:
  void keeping_error(const std::function<void()>& action) {
    try {
      action();
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (!error_) error_ = std::current_exception();
    }
  }

  void run_thread() {
    block_interrupts();
    keeping_error([&] { run_trials(); });
    const std::lock_guard lock(mutex_);
    --running_;
    changed_.notify_all();
    finished_.notify_all();
  }

  void run_trials() {
    const DeviceAddress& address = options_.address;
    worker::Client client(toolchain_.connect,
                          target_.is_cpu() ? std::string(runtime::host_cpu_selector) : address.device);
    client.set_threads(address.threads);
    Measurer measurer(bench_, std::move(client));
    Kernel* kernel = nullptr;
    for (int attempts = 1; connect(measurer, attempts); attempts = restart_attempts) {
      kernel = take_kernel(kernel);
      if (!kernel) return;
      keeping_error([&] { run_trial(*kernel, measurer); });
      std::unique_lock lock(mutex_);
      --kernel->under_way;
      changed_.notify_all();
      lock.unlock();
      if (is_on_farm() && !await_farm(measurer)) return;
    }
  }

  bool is_on_farm() const { return !options_.address.farm.empty(); }
  /// The caller holds the mutex.
  bool must_stop() const { return error_ || clock_seconds() >= end_ || (options_.stop && *options_.stop); }

  /// Waits for a worker while a server restarts or a device reboots. False if the search ends first.
  bool await_farm(Measurer& measurer) {
    for (const double deadline = clock_seconds() + longest_farm_outage;;
         std::this_thread::sleep_for(std::chrono::milliseconds(200))) {
      if (const std::lock_guard lock(mutex_); must_stop()) return false;
      try {
        measurer.connect();
        return true;
      } catch (const runtime::Error& error) {
        if (!error.is_device_failure() || clock_seconds() >= deadline) throw;
      }
    }
  }

  /// Other workers may do well where one cannot start, as when the device has no memory for another context.
  bool connect(Measurer& measurer, int attempts) {
    for (;;) {
      try {
        const runtime::DeviceInfo& device = measurer.connect();
        const std::lock_guard lock(mutex_);
        require_matching_device(target_, device);
        device_ = device.name;
        return true;
      } catch (const runtime::Error&) {
        if (--attempts > 0) continue;
        const std::lock_guard lock(mutex_);
        start_error_ = std::current_exception();
        ++lost_threads_;
        return false;
      }
    }
  }

  bool is_open(const Kernel& kernel) const {
    if (kernel.exhausted) return false;
    if (options_.trials > 0) return kernel.tuning.trials + kernel.under_way < options_.trials;
    return options_.search != Search::guided || kernel.stale_trials < patience;
  }

  std::vector<Standing> standings() const {
    std::vector<Standing> result;
    for (const Kernel& kernel : kernels_) {
      const double best = kernel.tuning.best_microseconds;
      result.push_back({best > 0 ? best : kernel.estimated_microseconds, kernel.tuning.trials + kernel.under_way,
                        kernel.stale_trials, best > 0});
    }
    return result;
  }

  /// The kernel for the next trial, or none when the search is over. A worker keeps the data of its `last` kernel.
  Kernel* take_kernel(const Kernel* last) {
    std::unique_lock lock(mutex_);
    while (!must_stop()) {
      const std::vector<Standing> now = standings();
      const std::vector<double> gains = expected_gains(workload_, now);
      const std::vector<double> chances = chances_of_use(workload_, now);
      const std::vector<int> launches = count_launches(workload_, now);
      const bool drops = options_.trials == 0 && options_.search == Search::guided;
      Kernel* choice = nullptr;
      std::tuple<bool, int, double, std::int64_t> highest;
      for (std::size_t i = 0; i < kernels_.size(); ++i) {
        Kernel& kernel = kernels_[i];
        if (drops && now[i].measured && chances[i] < no_chance) continue;
        const int owed = (chances[i] < fair_chance ? 1 : least_trials) - now[i].trials;
        const std::tuple claim{launches[i] > 0 && now[i].trials == 0, std::max(owed, 0),
                               gains[i] * (&kernel == last ? 1.2 : 1), kernel.tuning.flops};
        if (!is_open(kernel) || (choice && claim <= highest)) continue;
        choice = &kernel;
        highest = claim;
      }
      if (choice) {
        ++choice->under_way;
        return choice;
      }
      // A trial that is under way may open its kernel again.
      if (std::ranges::none_of(kernels_, &Kernel::under_way)) break;
      changed_.wait(lock);
    }
    return nullptr;
  }

  Candidate start_search(Kernel& kernel) {
    kernel.task = with_weights(kernel.task);
    kernel.reference.emplace(kernel.task.pipeline);
    kernel.space = make_space(kernel.task, target_);
    const std::uint64_t seed = options_.seed + std::hash<std::string>{}(kernel.task.key) + kernel.earlier_trials.size();
    KernelSearch& search =
        kernel.search.emplace(*kernel.space, best_configs(*kernel.space, ranked_count), options_.search, seed);
    double default_microseconds = 0;
    for (const Record* record : kernel.earlier_trials) {
      const std::optional<Config> config = parse_config(*kernel.space, record->config);
      if (!config) continue;
      search.claim(*config);
      learn(kernel, *config, *record);
      if (*config == search.default_config()) default_microseconds = record->microseconds;
    }
    const std::lock_guard lock(mutex_);
    kernel.tuning.default_microseconds = default_microseconds;
    kernel.estimated_microseconds =
        kernel.space->estimate(search.default_config()).value_or(Estimate{}).cycles / assumed_cycles_per_us;
    return {search.default_config(), true, !search.claim(search.default_config())};
  }

  std::optional<Candidate> pick(Kernel& kernel) {
    if (options_.search == Search::guided) model_.refresh();
    const std::lock_guard search_lock(kernel.search_mutex);
    if (!kernel.search) return start_search(kernel);
    std::unique_lock lock(mutex_);
    std::vector<NamedConfig> hints;
    for (const Kernel& other : kernels_) hints.push_back(other.winner);
    lock.unlock();
    if (std::optional<Config> config = kernel.search->next(model_, hints)) return Candidate{std::move(*config)};
    lock.lock();
    kernel.exhausted = true;
    return std::nullopt;
  }

  void run_trial(Kernel& kernel, Measurer& measurer) {
    auto cores = measurer.borrow_cores();
    const std::optional<Candidate> candidate = pick(kernel);
    if (!candidate) return;
    const std::unique_ptr<Reference, void (*)(Reference*)> closer(candidate->is_default ? &*kernel.reference : nullptr,
                                                                  [](Reference* open) { open->close_default(); });
    Record record{.key = kernel.task.key,
                  .target = target_.name,
                  .kernel = kernel.task.label,
                  .config = name_config(*kernel.space, candidate->config)};
    const std::optional<runtime::Plan> plan = compile_candidate(kernel, candidate->config, record);
    cores = {};

    std::unique_lock lock(mutex_);
    const double best = kernel.tuning.best_microseconds;
    const bool default_failed = kernel.tuning.default_microseconds == 0;
    record.device = device_;
    lock.unlock();
    if (plan) {
      Measurement result = measurer.measure(*plan, *kernel.reference, candidate->is_default, best);
      // Without the default's time, a slower schedule could win. And a farm loses trials through no fault of theirs.
      const int retries = is_on_farm() ? restart_attempts : candidate->is_default;
      for (int retry = 0; retry < retries && result.failure == "disconnect"; ++retry) {
        if (is_on_farm() && !await_farm(measurer)) return;
        result = measurer.measure(*plan, *kernel.reference, candidate->is_default, best);
      }
      // The end of the search cut it short, which is no fault of the candidate's.
      if (result.failure == "hang" && clock_seconds() >= bench_.cutoff) return;
      record.microseconds = result.microseconds;
      record.checked = result.checked;
      record.failure = result.failure;
      record.detail = result.detail.substr(0, kept_detail);
    }
    if (!candidate->is_recorded || (default_failed && record.usable())) keep(kernel, *candidate, record);
  }

  std::optional<runtime::Plan> compile_candidate(const Kernel& kernel, const Config& config, Record& record) const {
    try {
      const ScheduledKernel scheduled{kernel.task, kernel.space->schedule(config).state().trace};
      record.trace = ir::trace_to_json(scheduled.trace);
      return toolchain_.compile(as_launched(scheduled, target_));
    } catch (const std::exception& error) {
      record.failure = "compile";
      record.detail = std::string(error.what()).substr(0, kept_detail);
      return std::nullopt;
    }
  }

  void keep(Kernel& kernel, const Candidate& candidate, const Record& record) {
    log_.append(record);
    {
      const std::lock_guard search_lock(kernel.search_mutex);
      learn(kernel, candidate.config, record);
    }
    const std::lock_guard lock(mutex_);
    count(kernel, record);
    if (candidate.is_default) kernel.tuning.default_microseconds = record.microseconds;
    ++new_trials_;
  }

  void learn(Kernel& kernel, const Config& config, const Record& record) {
    const std::optional<Estimate> estimate = kernel.space->estimate(config);
    if (!estimate || record.failure == "disconnect") return;  // which says nothing of the candidate
    if (record.failure.empty()) kernel.search->observe(config, record.microseconds);
    model_.add(record.key, *estimate, record.failure.empty() ? record.microseconds : INFINITY);
  }

  static void count(Kernel& kernel, const Record& record) {
    KernelTuning& tuning = kernel.tuning;
    ++tuning.trials;
    ++kernel.stale_trials;
    if (!record.failure.empty()) {
      ++tuning.failures;
      tuning.last_failure = record.failure + ": " + record.detail;
    }
    const double best = tuning.best_microseconds > 0 ? tuning.best_microseconds : INFINITY;
    if (!record.usable() || record.microseconds >= best) return;
    if (record.microseconds < worthwhile_gain * best) kernel.stale_trials = 0;
    tuning.best_microseconds = record.microseconds;
    kernel.winner = record.config;
  }

  TuneReport report() const {
    TuneReport result{.device = device_, .trials = new_trials_, .seconds = clock_seconds() - start_};
    const std::vector<int> launches = count_launches(workload_, standings());
    for (std::size_t i = 0; i < kernels_.size(); ++i) {
      KernelTuning& tuning = result.kernels.emplace_back(kernels_[i].tuning);
      tuning.launches = launches[i];
      result.microseconds += tuning.launches * tuning.best_microseconds;
    }
    return result;
  }

  const Target& target_;
  const TuneOptions& options_;
  const Toolchain& toolchain_;
  const double start_ = clock_seconds();
  const double end_;
  const Workload workload_;
  const RecordLog log_;
  const Records earlier_;
  Bench bench_;
  CostModel model_;
  std::deque<Kernel> kernels_;

  std::mutex mutex_;  // a thread may take it while it holds a kernel's, but not the other way round
  std::condition_variable changed_;
  std::condition_variable finished_;
  std::string device_;
  int running_ = 0;
  int lost_threads_ = 0;
  int new_trials_ = 0;
  std::exception_ptr error_;
  std::exception_ptr start_error_;
};

}  // namespace

TuneReport tune_with(const std::vector<Schedule>& schedules, const Target& target, const TuneOptions& options,
                     const Toolchain& toolchain) {
  if (options.records.empty()) fail("bad-option", {}, "tuning needs a file for its records");
  if (!(options.seconds >= 0) || options.trials < 0 || options.jobs < 0 || options.address.threads < 0 ||
      !(options.timeout_seconds > 0)) {
    fail("bad-option", {},
         "the time, trials, jobs and threads of a search must not be negative, and its timeout must be positive");
  }
  // A GPU has memory for only so many contexts. Two remote workers hide the time that compiling takes here.
  const int cores = std::clamp<int>(std::thread::hardware_concurrency(), 1, 16);
  const int jobs = options.jobs > 0 ? options.jobs : options.address.is_local() ? cores : 2;
  return Tuner(schedules, target, options, toolchain).run(jobs);
}

}  // namespace autoscheduler

TuneReport tune(const std::vector<Schedule>& schedules, const Target& target, const TuneOptions& options) {
  const auto plan_of = [&](const Schedule& schedule) { return compile(schedule, target).state().plan; };
  return with_weft_errors([&] {
    return autoscheduler::tune_with(schedules, target, options,
                                    {plan_of, autoscheduler::connector_for(options.address)});
  });
}

}  // namespace weft
