#pragma once

// How often, and where, a stage reads another.

#include <vector>

#include "schedules/state.h"

namespace weft::autoscheduler {

/// How many times `stage` loads from `source`, for each of its elements.
double loads_of(const ir::StageState& stage, const Tensor& source);
/// The different loads in `e`, of `source` or of any tensor.
int load_sites(const Expr& e, const Tensor& source = {});
/// 1 if an index turns back or stops, as at a mirrored or a clamped border, or is multiplied by a length. 2 if it is
/// divided by one.
int index_folds(const Expr& body);
bool always_loads(const Expr& e, const Tensor& source);
/// Whether each read of `source` has `axes` as its first indices, dimensions of one element aside.
bool reads_at(const Expr& body, const Tensor& source, const std::vector<Axis>& axes);

}  // namespace weft::autoscheduler
