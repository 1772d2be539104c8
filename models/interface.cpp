#include "models/interface.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "dsl/error.h"
#include "dsl/extent.h"
#include "dsl/traverse.h"

namespace weft::models {
namespace {

using Ranges = std::vector<std::optional<ExtentRange>>;

bool is_range(const std::optional<ExtentRange>& range) { return range && range->min != range->max; }

std::string text_of(const std::optional<ExtentRange>& range) {
  if (!range) return "?";
  return is_range(range) ? fmt::format("{}..{}", range->min, range->max) : std::to_string(range->max);
}

std::string text_of(const Ranges& ranges) {
  std::vector<std::string> extents;
  for (const auto& range : ranges) extents.push_back(text_of(range));
  return ranges.empty() ? "scalar" : join(extents, "x");
}

Ranges ranges_of(const Shape& shape) {
  Ranges ranges;
  for (const std::int64_t extent : shape)
    ranges.push_back(extent < 0 ? std::nullopt : std::optional<ExtentRange>(extent));
  return ranges;
}

bool fits(const Ranges& given, const Ranges& declared) {
  return std::ranges::equal(given, declared, [](const auto& have, const auto& want) { return !want || have == want; });
}

[[noreturn]] void reject_input(const Port& port, const std::string& why, std::vector<std::string> notes = {}) {
  fail("bad-shape", {}, fmt::format("input '{}' has the shape {}, {}", port.name, text_of(ranges_of(port.shape)), why),
       std::move(notes));
}

void check_range(const std::string& name, const ExtentRange& range) {
  if (range.min >= 0 && range.min <= range.max && range.max <= INT32_MAX) return;
  fail("bad-option", {},
       fmt::format("'{}' has the extent {}, which is empty or outside 0 to {}", name, text_of(range), INT32_MAX));
}

// What the * of `pattern` stands for in the port's name, or else in one of its aliases.
std::optional<std::string> match(const std::string& pattern, const Port& port) {
  std::vector<std::string> names{port.name};
  names.insert(names.end(), port.aliases.begin(), port.aliases.end());
  const std::size_t star = pattern.find('*');
  for (const std::string& name : names) {
    if (name == pattern) return "";
    if (star != pattern.npos && name.size() + 1 >= pattern.size() && name.starts_with(pattern.substr(0, star)) &&
        name.ends_with(pattern.substr(star + 1)))
      return name.substr(star, name.size() + 1 - pattern.size());
  }
  return std::nullopt;
}

template <typename Items, typename Name>
std::string quoted_names(const Items& items, const Name& name_of) {
  std::vector<std::string> names;
  for (const auto& item : items) names.push_back("'" + name_of(item) + "'");
  return names.empty() ? "none" : join(names);
}

}  // namespace

Interface::Interface(std::vector<Port> inputs, std::vector<Port> outputs, const ModelOptions& options, bool resizable)
    : outputs_(std::move(outputs)), options_(options), resizable_(resizable) {
  std::set<std::string> names;
  for (Port& port : inputs) {
    if (!names.insert(port.name).second)
      fail("bad-model", {}, fmt::format("the model has two inputs called '{}'", port.name));
    port.dimensions.resize(port.shape.size());
    if (options.constants.contains(port.name)) {
      bound_[port.name] = port;
    } else {
      inputs_.push_back({std::move(port)});
    }
  }
  check_names();
  for (const auto& [past, present] : options.state) pair_state(past, present);
  for (Input& input : inputs_) apply_flags(input);
  share_ranges(false);
  apply_found_shapes();
  share_ranges(true);
  make_extents();
}

void Interface::check_names() const {
  std::set<std::string> names;
  for (const Input& input : inputs_) names.insert(input.port.name);
  const auto require_input = [&](const std::string& name) {
    if (names.contains(name)) return;
    fail("unknown-tensor", {}, fmt::format("the model has no input '{}'", name),
         {"its inputs are " + quoted_names(inputs_, [](const Input& input) { return input.port.name; })});
  };
  for (const auto& shape : options_.shapes) require_input(shape.first);
  for (const auto& [name, ranges] : options_.shape_ranges) {
    require_input(name);
    if (options_.shapes.contains(name)) fail("bad-option", {}, fmt::format("input '{}' is given two shapes", name));
    for (const ExtentRange& range : ranges) check_range(name, range);
  }
  for (const auto& constant : options_.constants) {
    if (!bound_.contains(constant.first)) require_input(constant.first);
  }
  for (const auto& [name, range] : options_.dimensions) check_range(name, range);
}

// The dimensions that the options name, and no input does.
std::map<std::string, ExtentRange> Interface::bounds() const {
  std::map<std::string, ExtentRange> others = options_.dimensions;
  for (const Input& input : inputs_) {
    for (const std::string& name : input.port.dimensions) {
      if (!name.empty()) others.erase(name);
    }
  }
  return others;
}

void Interface::reject_dimension(const std::string& name, const std::set<std::string>& computed) const {
  std::set<std::string> dimensions;
  for (const Input& input : inputs_) dimensions.insert(input.port.dimensions.begin(), input.port.dimensions.end());
  dimensions.erase("");
  std::vector<std::string> notes{dimensions.empty()
                                     ? "the model names none; give whole shapes, as in --shape NAME=1x1..512x80"
                                     : "the model names " + quoted_names(dimensions, std::identity())};
  if (!computed.empty()) notes.push_back("data decides the lengths " + quoted_names(computed, std::identity()));
  fail("bad-option", {}, fmt::format("no input has a dimension called '{}'", name), std::move(notes));
}

void Interface::pair_state(const std::string& past, const std::string& present) {
  const auto reject = [&](const std::string& why, std::vector<std::string> notes = {}) {
    fail("bad-option", {}, fmt::format("--state {}={} {}", past, present, why), std::move(notes));
  };
  const auto stars = std::ranges::count(past, '*');
  if (stars > 1 || std::ranges::count(present, '*') != stars) reject("needs one * in each name, or in neither");
  bool found = false;
  for (Input& input : inputs_) {
    const std::optional<std::string> part = match(past, input.port);
    if (!part) continue;
    const std::string name = stars == 0 ? present : std::string(present).replace(present.find('*'), 1, *part);
    const auto next = std::ranges::find_if(outputs_, [&](const Port& port) { return match(name, port).has_value(); });
    if (next == outputs_.end()) {
      reject(fmt::format("needs an output '{}' for the input '{}'", name, input.port.name),
             {"the outputs are " + quoted_names(outputs_, [](const Port& port) { return port.name; })});
    }
    if (input.next >= 0) reject(fmt::format("gives the input '{}' a second next value", input.port.name));
    input.next = static_cast<int>(next - outputs_.begin());
    found = true;
  }
  if (found) return;
  reject("names no input", {"the inputs are " + quoted_names(inputs_, [](const Input& in) { return in.port.name; })});
}

void Interface::apply_flags(Input& input) const {
  Port& port = input.port;
  const Ranges declared = input.ranges = ranges_of(port.shape);
  Ranges& ranges = input.ranges;
  const bool is_given = options_.shapes.contains(port.name) || options_.shape_ranges.contains(port.name);
  if (options_.shapes.contains(port.name)) ranges = ranges_of(options_.shapes.at(port.name));
  if (const auto given = options_.shape_ranges.find(port.name); given != options_.shape_ranges.end())
    ranges.assign(given->second.begin(), given->second.end());
  if (port.has_rank && (resizable_ ? ranges.size() != declared.size() : !fits(ranges, declared)))
    reject_input(port, "which does not allow " + text_of(ranges));
  if (!port.has_rank && is_given) {
    port.shape.assign(ranges.size(), -1);
    port.dimensions.resize(ranges.size());
    port.has_rank = true;
  }
  for (std::size_t d = 0; d < ranges.size(); ++d) {
    if (!ranges[d] && options_.dimensions.contains(port.dimensions[d]))
      ranges[d] = options_.dimensions.at(port.dimensions[d]);
  }
  if (!options_.batch || ranges.empty() || ranges[0] == ExtentRange(*options_.batch)) return;
  if (ranges[0] && (is_given || port.shape[0] < 0)) {
    fail("bad-shape", {},
         fmt::format("input '{}' has the shape {}, by {}, but --batch is {}", port.name, text_of(ranges),
                     is_given ? "--shape" : "--dim", *options_.batch));
  }
  if (ranges[0] && !resizable_)
    reject_input(port, fmt::format("whose batch is fixed and cannot be {}", *options_.batch));
  ranges[0] = *options_.batch;
}

// A dimension that nothing sets follows another of its name. Exporters misname some, so a single value comes last.
void Interface::share_ranges(bool with_values) {
  std::map<std::string, ExtentRange> named;
  for (const Input& input : inputs_) {
    const bool is_flagged = options_.shapes.contains(input.port.name);
    for (std::size_t d = 0; d < input.ranges.size(); ++d) {
      const std::optional<ExtentRange>& range = input.ranges[d];
      // --batch sets every first extent, and --shape only its own.
      if (is_range(range) || (range && with_values && (d > 0 || !is_flagged)))
        named.emplace(input.port.dimensions[d], *range);
    }
  }
  named.erase("");
  for (Input& input : inputs_) {
    for (std::size_t d = 0; d < input.ranges.size(); ++d) {
      if (!input.ranges[d] && named.contains(input.port.dimensions[d]))
        input.ranges[d] = named.at(input.port.dimensions[d]);
    }
  }
}

void Interface::apply_found_shapes() {
  std::vector<DeclaredInput> asked;
  bool is_needed = false;
  for (const Input& input : inputs_) {
    if (input.next >= 0) continue;
    asked.push_back(input.port);
    is_needed |= !input.port.has_rank || std::ranges::count(input.ranges, std::optional<ExtentRange>()) > 0;
  }
  if (!is_needed || !options_.find_shapes) return;
  const std::map<std::string, Shape> found = options_.find_shapes(asked);
  for (Input& input : inputs_) {
    if (input.next >= 0 || !found.contains(input.port.name)) continue;
    const Ranges shape = ranges_of(found.at(input.port.name));
    if (!std::exchange(input.port.has_rank, true)) {
      input.ranges = shape;
      input.port.dimensions.resize(shape.size());
    }
    for (std::size_t d = 0; d < shape.size() && shape.size() == input.ranges.size(); ++d) {
      if (!input.ranges[d]) input.ranges[d] = shape[d];
    }
  }
}

void Interface::make_extents() {
  bool batch_varies = false;
  std::map<std::string, std::int64_t> maxima;
  for (const Input& input : inputs_) {
    batch_varies |= !input.ranges.empty() && is_range(input.ranges[0]);
    for (const auto& range : input.ranges) {
      if (is_range(range)) maxima[text_of(range)] = range->max;
    }
  }
  std::int64_t open_max = 0;
  for (const auto& each : maxima) open_max = std::min<std::int64_t>(open_max + each.second, INT32_MAX);

  for (Input& input : inputs_) {
    if (!input.port.has_rank) {
      fail("bad-shape", {}, fmt::format("the model gives no shape for its input '{}'", input.port.name),
           {fmt::format("give one, as in --shape {}=1x3x224x224", input.port.name)});
    }
    if (!input.ranges.empty() && !input.ranges[0] && !batch_varies) {
      input.ranges[0] = 1;
      notes_.push_back(
          fmt::format("input '{}' has a free batch dimension, which is taken as 1; --batch sets it", input.port.name));
    }
  }
  share_ranges(true);  // as a recurrent layer's state has its batch second
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    Input& input = inputs_[i];
    for (std::size_t d = 0; d < input.ranges.size(); ++d) {
      const std::optional<ExtentRange>& range = input.ranges[d];
      if (!range && open_max < 2) reject_free(input, d);
      input.extents.push_back(range && !is_range(range) ? Extent(range->max) : length_for(i, d, open_max));
    }
  }
  // A model with a cache has dozens of inputs.
  if (notes_.size() > 3)
    notes_ = {
        fmt::format("{} inputs have a free batch dimension, which is taken as 1; --batch sets it", notes_.size())};
}

// Dimensions are one length if they have the same name and the same range.
Extent Interface::length_for(std::size_t i, std::size_t d, std::int64_t open_max) {
  const Input& input = inputs_[i];
  const std::string& label = input.port.dimensions[d];
  auto length = std::ranges::find_if(lengths_, [&](const Length& other) {
    const Input& owner = inputs_[other.input];
    return !label.empty() && owner.port.dimensions[other.dimension] == label &&
           owner.ranges[other.dimension] == input.ranges[d];
  });
  if (length == lengths_.end()) {
    const auto is_taken = [&](const std::string& name) {
      return name.empty() ||
             std::ranges::any_of(lengths_, [&](const Length& l) { return ir::as_length(l.own)->name == name; });
    };
    std::string name = is_taken(label) ? fmt::format("{}.{}", input.port.name, d) : label;
    while (is_taken(name)) name += "_";
    const ExtentRange range = input.ranges[d].value_or(ExtentRange(1, open_max));
    const Extent own(name, range.min, range.max, {});
    length = lengths_.insert(length, {own, own, i, d, !input.ranges[d]});
  }
  length->is_kept |= input.next >= 0;
  return length->own;
}

std::string Interface::flag_for(const Input& input, std::size_t dimension, const char* value) const {
  const Port& port = input.port;
  if (!port.dimensions[dimension].empty() && !options_.shape_ranges.contains(port.name)) {
    const std::string& name = port.dimensions[dimension];
    return fmt::format("--dim {}={}", name.find(' ') == name.npos ? name : "'" + name + "'", value);
  }
  std::vector<std::string> extents;
  for (const auto& range : input.ranges) extents.push_back(is_range(range) ? value : text_of(range));
  return fmt::format("--shape {}={}", port.name, join(extents, "x"));
}

void Interface::reject_free(const Input& input, std::size_t dimension) const {
  const Port& port = input.port;
  const std::string& label = port.dimensions[dimension];
  std::vector<std::string> notes{
      fmt::format("give every extent, as in --shape {}={}, where each ? is a number or a "
                  "range such as 1..512",
                  port.name, text_of(input.ranges))};
  if (!label.empty())
    notes.push_back("or give it in every input, as in " +
                    flag_for(input, dimension, input.next >= 0 ? "0..512" : "1..512"));
  for (const auto& other : bounds()) notes.push_back(fmt::format("no input has a dimension called '{}'", other.first));
  reject_input(port,
               label.empty() ? fmt::format("and nothing sets its free dimension {}", dimension)
                             : fmt::format("and nothing sets its free dimension '{}'", label),
               std::move(notes));
}

ValueId Interface::add_input(Graph& graph, const std::string& name, Type type, Quantization quantization) const {
  if (const auto bound = bound_.find(name); bound != bound_.end()) {
    const Buffer& data = options_.constants.at(name);
    const Port& port = bound->second;
    if (data.type() != type || (port.has_rank && !fits(ranges_of(data.shape()), ranges_of(port.shape)))) {
      reject_input(port, fmt::format("of {}, but its constant is {} of {}", to_string(type), shape_text(data.shape()),
                                     to_string(data.type())));
    }
    return graph.add_constant(name, data, std::move(quantization));
  }
  const Input& input = *std::ranges::find_if(inputs_, [&](const Input& in) { return in.port.name == name; });
  if (input.next >= 0) return graph.add_state(name, type, input.extents, std::move(quantization));
  return graph.add_input(name, type, input.extents, std::move(quantization));
}

Extent Interface::resolved(const Extent& extent) const {
  if (extent.is_static()) return extent;
  ir::Substitution values;
  for (const Length& length : lengths_) {
    if (!length.value.is(length.own)) values[ir::as_length(length.own).get()] = length.value;
  }
  const std::optional<Extent> result = ir::as_extent(ir::substitute(extent.formula(), values));
  if (!result) fail("bad-shape", {}, fmt::format("the extent {} is too long a formula", to_string(extent)));
  return *result;
}

// Makes `zero` hold by giving one length a formula of the others, if that can be done.
bool Interface::solve(const Extent& zero) {
  Length* best = nullptr;
  Extent best_formula;
  std::pair<bool, bool> best_merit;
  for (Length& length : lengths_) {
    const ir::VarNode* var = ir::as_length(length.own).get();
    if (zero.is_static() || !ir::uses(zero.formula(), var)) continue;
    for (const Extent& formula : {length.own - zero, length.own + zero}) {
      if (formula.is_static() || formula.min() < 0 || formula.max() > INT32_MAX || ir::uses(formula.formula(), var))
        continue;
      const auto is_unset_part = [&](const Length& other) {
        return other.is_open && ir::uses(formula.formula(), ir::as_length(other.own).get());
      };
      if (!length.is_open && std::ranges::any_of(lengths_, is_unset_part)) continue;
      // State needs lengths of its own, which start where they were declared to.
      const bool stays_kept = std::ranges::any_of(lengths_, [&](const Length& other) {
        return other.is_kept && other.own.is(formula) && other.own.min() == length.own.min();
      });
      const bool is_in_range = formula.min() >= length.own.min() && formula.max() <= length.own.max();
      const std::pair merit(length.is_open, is_in_range);
      if ((length.is_kept && !stays_kept) || (best != nullptr && merit < best_merit)) continue;
      std::tie(best, best_formula, best_merit) = std::tuple(&length, formula, merit);
    }
  }
  if (best == nullptr) return false;
  best->value = best_formula;
  for (Length& length : lengths_) length.value = resolved(length.value);
  return true;
}

// A decoder may only index or cut its mask, so that no operator says how long that is. If only inputs of integers have
// the one length that nothing sets, it is taken to be that of the cache which the outputs extend.
bool Interface::span_mask(const Graph& graph) {
  const auto is_unset = [](const Length& length) { return length.is_open && length.value.is(length.own); };
  if (std::ranges::count_if(lengths_, is_unset) != 1) return false;
  const Length& open = *std::ranges::find_if(lengths_, is_unset);
  const auto is_open = [&](const Extent& extent) { return extent.is(open.own); };
  const auto is_data = [&](ValueId id) {
    return is_float(graph[id].type) && std::ranges::any_of(graph[id].shape, is_open);
  };
  if (open.is_kept || std::ranges::any_of(graph.inputs, is_data)) return false;
  Extents sums;
  for (const ValueId output : graph.outputs) {
    for (const Extent& extent : graph[output].shape) {
      const auto extends = [&](const Length& length) {
        const Extent more = extent - length.own;
        return !length.is_open && (more.is_static() ? more.max() > 0 : ir::as_length(more) && !is_open(more));
      };
      if (std::ranges::any_of(lengths_, extends) && (sums.empty() || !sums[0].is(extent))) sums.push_back(extent);
    }
  }
  if (sums.size() != 1 || !solve(open.own - sums[0])) return false;
  const Input& input = inputs_[open.input];
  notes_.push_back(fmt::format("nothing sets dimension {} of input '{}', which is taken as {}; {} sets it",
                               open.dimension, input.port.name, to_string(sums[0]),
                               flag_for(input, open.dimension, "1..N")));
  return true;
}

// Exporters misname some dimensions, so one name may have two values unless an operator then fails.
std::string Interface::disagreement() const {
  std::map<std::string, std::pair<const Input*, std::int64_t>> first;
  for (const Input& input : inputs_) {
    for (std::size_t d = 0; d < input.extents.size(); ++d) {
      const std::string& name = input.port.dimensions[d];
      if (name.empty() || !input.extents[d].is_static()) continue;
      const auto [other, value] = first.try_emplace(name, &input, input.extents[d].max()).first->second;
      if (input.extents[d].is(value)) continue;
      return fmt::format("'{}' is {} in input '{}', but {} in input '{}'", name, value, other->port.name,
                         input.extents[d].max(), input.port.name);
    }
  }
  return {};
}

void Interface::finish(Graph& graph) const {
  graph.disagreement = disagreement();
  std::set<std::string> computed = graph.bounds_used;
  for (const ValueId id : graph.counts()) computed.insert(ir::as_length(*graph[id].length)->name);
  // After an operator that is not supported, nothing says which lengths there are.
  for (const auto& bound : graph.bounds) {
    const auto is_owner = [&](const Value& value) { return !value.known && bound.first.starts_with(value.name + "."); };
    if (!computed.contains(bound.first) && std::ranges::none_of(graph.values, is_owner))
      reject_dimension(bound.first, computed);
  }
  graph.notes.insert(graph.notes.begin(), notes_.begin(), notes_.end());
  for (const Length& length : lengths_) {
    const Input& input = inputs_[length.input];
    if (length.is_open && length.value.is(length.own)) reject_free(input, length.dimension);
    if (length.is_open) continue;
    const std::string message =
        fmt::format("dimension {} of input '{}' ({}) is outside {} to {}", length.dimension, input.port.name,
                    to_string(length.value), length.own.min(), length.own.max());
    for (const Extent& slack : {length.value - length.own.min(), length.own.max() - length.value}) {
      if (slack.min() < 0) graph.conditions.push_back({slack, false, message});
    }
  }
  std::size_t count = 0;
  const std::vector<ValueId> outputs = graph.outputs;
  for (const Input& input : inputs_) {
    if (input.next < 0) continue;
    const ValueId next = graph.state.at(count++).next = outputs.at(input.next);
    std::erase(graph.outputs, next);
  }
}

Graph Interface::import(const std::function<void(Graph&)>& add_all) {
  while (true) {
    Graph graph;
    for (const Length& length : lengths_)
      graph.length_flags[ir::as_length(length.own)->name] = flag_for(inputs_[length.input], length.dimension, "N");
    graph.bounds = bounds();
    add_all(graph);
    bool has_changed = false;
    for (const Condition& condition : graph.conditions_for(options_.outputs))
      has_changed |= condition.is_equation && !graph.is_computed(condition.slack) && solve(resolved(condition.slack));
    if (!has_changed && !span_mask(graph)) {
      finish(graph);
      return graph;
    }
    for (Input& input : inputs_) {
      for (Extent& extent : input.extents) extent = resolved(extent);
    }
  }
}

}  // namespace weft::models
