#include "autoscheduler/tune/cost_model.h"

#include <xgboost/c_api.h>

#include <algorithm>
#include <cmath>

#include "dsl/error.h"

namespace weft::autoscheduler {
namespace {

constexpr int rounds = 60;
constexpr std::size_t first_fit = 12;
// Each trial is paired with four random others. XGBoost 1.7 takes that as num_pairsample. Later versions take the
// lambdarank settings, without which they pair only the top ranks and rescale gradients. Each ignores the other's.
constexpr std::pair<const char*, const char*> settings[] = {{"objective", "rank:pairwise"},
                                                            {"num_pairsample", "4"},
                                                            {"lambdarank_pair_method", "mean"},
                                                            {"lambdarank_num_pair_per_sample", "4"},
                                                            {"lambdarank_normalization", "false"},
                                                            {"lambdarank_score_normalization", "false"},
                                                            {"tree_method", "hist"},
                                                            {"max_bin", "64"},
                                                            {"max_depth", "6"},
                                                            {"eta", "0.2"},
                                                            {"min_child_weight", "0.2"},
                                                            {"colsample_bytree", "0.7"},
                                                            {"base_score", "0"},
                                                            {"nthread", "1"},
                                                            {"verbosity", "0"}};

void check(int status) {
  if (status != 0) fail("cost-model", {}, std::string("XGBoost failed: ") + XGBGetLastError());
}

/// The trees add to this, so they have only the analytic model's errors to learn. It is in logits: a candidate that is
/// estimated at 1.4 times another's time starts with odds of 1 to e of being faster.
float prior(const Estimate& estimate) { return static_cast<float>(-3 * std::log(estimate.cycles + 1)); }

/// As NumPy's array interface does, which is how XGBoost takes memory.
std::string describe_array(const void* data, const char* type, const std::string& shape) {
  return fmt::format(R"({{"data": [{}, true], "shape": [{}], "typestr": "{}", "version": 3}})",
                     reinterpret_cast<std::uintptr_t>(data), shape, type);
}

void append_row(std::vector<float>& matrix, const Estimate& estimate) {
  // XGBoost refuses infinities, and takes NaN as "missing".
  for (const float feature : estimate.features) matrix.push_back(std::isfinite(feature) ? feature : NAN);
  matrix.push_back(prior(estimate));
}

}  // namespace

void CostModel::add(const std::string& key, const Estimate& estimate, double microseconds) {
  const std::lock_guard lock(mutex_);
  samples_[key].push_back({estimate, microseconds});
  ++count_;
}

void CostModel::refresh() {
  std::unique_lock lock(mutex_);
  // The gap grows with the data, which keeps the cost of fitting per trial constant.
  if (fitting_ || count_ < first_fit || count_ < fitted_count_ + 4 + fitted_count_ / 16) return;
  fitting_ = true;
  fitted_count_ = count_;
  const Samples samples = samples_;
  lock.unlock();
  Booster booster = fit(samples);
  lock.lock();
  booster_ = std::move(booster);
  fitting_ = false;
}

CostModel::Booster CostModel::fit(const Samples& samples) {
  std::vector<float> matrix, labels, priors;
  std::vector<unsigned> groups;
  for (const auto& [key, group] : samples) {
    groups.push_back(group.size());
    for (const Sample& sample : group) {
      append_row(matrix, sample.estimate);
      priors.push_back(prior(sample.estimate));
      // In steps of 2%, so that most pairs which only noise sets apart are ties.
      const double slowness = std::round(50 * std::log(sample.microseconds));
      labels.push_back(static_cast<float>(std::max(0.0, 1000 - slowness)));
    }
  }
  DMatrixHandle data = nullptr;
  check(XGDMatrixCreateFromMat_omp(matrix.data(), labels.size(), matrix.size() / labels.size(), NAN, &data, 1));
  const std::shared_ptr<void> owner(data, XGDMatrixFree);
  check(XGDMatrixSetFloatInfo(data, "label", labels.data(), labels.size()));
  check(XGDMatrixSetFloatInfo(data, "base_margin", priors.data(), priors.size()));
  check(XGDMatrixSetInfoFromInterface(data, "group",
                                      describe_array(groups.data(), "<u4", std::to_string(groups.size())).c_str()));

  BoosterHandle handle = nullptr;
  check(XGBoosterCreate(&data, 1, &handle));
  Booster booster(handle, XGBoosterFree);
  for (const auto& [name, value] : settings) check(XGBoosterSetParam(handle, name, value));
  for (int round = 0; round < rounds; ++round) check(XGBoosterUpdateOneIter(handle, round, data));
  return booster;
}

std::string CostModel::settings_in_effect() const {
  const std::lock_guard lock(mutex_);
  if (!booster_) return {};
  bst_ulong size = 0;
  const char* json = nullptr;
  check(XGBoosterSaveJsonConfig(booster_.get(), &size, &json));
  return {json, size};
}

std::vector<float> CostModel::scores(const std::vector<const Estimate*>& candidates) const {
  std::vector<float> result(candidates.size());
  std::ranges::transform(candidates, result.begin(), [](const Estimate* estimate) { return prior(*estimate); });
  std::unique_lock lock(mutex_);
  const Booster booster = booster_;
  lock.unlock();
  if (!booster || candidates.empty()) return result;

  std::vector<float> matrix;
  for (const Estimate* estimate : candidates) append_row(matrix, *estimate);
  const std::string array =
      describe_array(matrix.data(), "<f4", fmt::format("{}, {}", candidates.size(), matrix.size() / candidates.size()));
  const char* margins = R"({"type": 1, "training": false, "iteration_begin": 0, "iteration_end": 0,
                            "strict_shape": false, "missing": NaN, "cache_id": 0})";
  const bst_ulong* shape = nullptr;
  bst_ulong rank = 0;
  const float* corrections = nullptr;
  // Unlike prediction from a DMatrix, this may run on several threads at once.
  check(XGBoosterPredictFromDense(booster.get(), array.c_str(), margins, nullptr, &shape, &rank, &corrections));
  for (std::size_t i = 0; i < result.size(); ++i) result[i] += corrections[i];
  return result;
}

}  // namespace weft::autoscheduler
