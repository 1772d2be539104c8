#include "autoscheduler/tune/ledger.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "autoscheduler/partition/stencils.h"

namespace weft::autoscheduler {
namespace {

constexpr double worthwhile_gain = 0.99;  // of the best time

}  // namespace

TrialsByKernel trials_by_kernel(const Workload& workload, const Records& records, const Target& target) {
  std::map<std::string, std::size_t> kernel_of_key;
  for (std::size_t i = 0; i < workload.tasks.size(); ++i) kernel_of_key[workload.tasks[i].key] = i;
  TrialsByKernel trials(workload.tasks.size());
  for (const Record& record : records.trials) {
    const auto found = kernel_of_key.find(record.key);
    if (record.target == target.name && found != kernel_of_key.end()) trials[found->second].push_back(&record);
  }
  return trials;
}

void Ledger::Account::count(const Record& record) {
  ++tuning.trials;
  ++stale_trials;
  if (!record.failure.empty()) {
    ++tuning.failures;
    tuning.last_failure = record.failure + ": " + record.detail;
  }
  const double best = tuning.best_microseconds > 0 ? tuning.best_microseconds : INFINITY;
  if (!record.usable() || record.microseconds >= best) return;
  if (record.microseconds < worthwhile_gain * best) stale_trials = 0;
  tuning.best_microseconds = record.microseconds;
  winner = record.config;
}

Ledger::Ledger(const Workload& workload, const TrialsByKernel& earlier, const TuneOptions& options)
    : workload_(workload), options_(options), accounts_(workload.tasks.size()) {
  for (std::size_t i = 0; i < accounts_.size(); ++i) {
    Account& account = accounts_[i];
    account.tuning = {.kernel = workload.tasks[i].label, .flops = workload.tasks[i].flops};
    for (const Record* record : earlier[i]) account.count(*record);
    // To run again is to ask for more.
    account.stale_trials = std::min(account.stale_trials, patience / 2);
  }
}

bool Ledger::has_open_kernel() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(standings(), [&](const Standing& standing) { return is_open(standing, options_); });
}

std::optional<std::size_t> Ledger::take(std::optional<std::size_t> last, const std::function<bool()>& must_stop) {
  std::unique_lock lock(mutex_);
  while (!must_stop()) {
    if (const std::optional<std::size_t> kernel = next_kernel(workload_, standings(), options_, last)) {
      ++accounts_[*kernel].under_way;
      return kernel;
    }
    // A trial that is under way may open its kernel again.
    if (std::ranges::none_of(accounts_, &Account::under_way)) break;
    released_.wait(lock);
  }
  return std::nullopt;
}

void Ledger::release(std::size_t kernel) {
  const std::lock_guard lock(mutex_);
  --accounts_[kernel].under_way;
  released_.notify_all();
}

void Ledger::note_estimate(std::size_t kernel, double microseconds) {
  const std::lock_guard lock(mutex_);
  accounts_[kernel].estimated_microseconds = microseconds;
}

void Ledger::note_default(std::size_t kernel, double microseconds) {
  const std::lock_guard lock(mutex_);
  accounts_[kernel].tuning.default_microseconds = microseconds;
}

void Ledger::note_others_trial(std::size_t kernel, const Record& record) {
  const std::lock_guard lock(mutex_);
  accounts_[kernel].count(record);
}

void Ledger::note_trial(std::size_t kernel, const Record& record, bool is_default) {
  const std::lock_guard lock(mutex_);
  accounts_[kernel].count(record);
  if (is_default) accounts_[kernel].tuning.default_microseconds = record.microseconds;
  ++new_trials_;
}

void Ledger::note_exhausted(std::size_t kernel) {
  const std::lock_guard lock(mutex_);
  accounts_[kernel].exhausted = true;
}

KernelTuning Ledger::tuning_of(std::size_t kernel) const {
  const std::lock_guard lock(mutex_);
  return accounts_[kernel].tuning;
}

std::vector<NamedConfig> Ledger::winners() const {
  const std::lock_guard lock(mutex_);
  std::vector<NamedConfig> configs;
  configs.reserve(accounts_.size());
  for (const Account& account : accounts_) configs.push_back(account.winner);
  return configs;
}

TuneReport Ledger::report(std::string device, double seconds) const {
  const std::lock_guard lock(mutex_);
  TuneReport result{.device = std::move(device), .trials = new_trials_, .seconds = seconds};
  const std::vector<int> launches = count_launches(workload_, standings());
  for (std::size_t i = 0; i < accounts_.size(); ++i) {
    KernelTuning& tuning = result.kernels.emplace_back(accounts_[i].tuning);
    tuning.launches = launches[i];
    result.microseconds += tuning.launches * tuning.best_microseconds;
  }
  return result;
}

std::vector<Standing> Ledger::standings() const {
  std::vector<Standing> result;
  for (const Account& account : accounts_) {
    const double best = account.tuning.best_microseconds;
    result.push_back({.microseconds = best > 0 ? best : account.estimated_microseconds,
                      .trials = account.tuning.trials + account.under_way,
                      .stale_trials = account.stale_trials,
                      .measured = best > 0,
                      .exhausted = account.exhausted,
                      .chained = workload_.tasks[result.size()].is_chained,
                      .is_stencil_chain = is_stencil_chain(workload_.tasks[result.size()])});
  }
  return result;
}

}  // namespace weft::autoscheduler
