#pragma once

// What the options make of a model's inputs: their extents, the lengths that they share, and which of them are state.

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "models/graph.h"

namespace weft::models {

/// An input or an output, as the file declares it.
struct Port : DeclaredInput {
  std::vector<std::string> dimensions;  // the names of those that have one
  bool has_rank = true;
};

class Interface {
 public:
  /// Fixed extents follow the options only if `resizable`.
  Interface(std::vector<Port> inputs, std::vector<Port> outputs, const ModelOptions& options, bool resizable);

  /// Calls `add_all` on an empty graph, to which it adds the inputs, the nodes and the outputs in order. Where the
  /// nodes need one input's length to be a formula of others, that becomes its extent, and a new graph is made.
  Graph import(const std::function<void(Graph&)>& add_all);
  ValueId add_input(Graph& graph, const std::string& name, Type type, Quantization quantization = {}) const;

 private:
  struct Input {
    Port port;
    int next = -1;  // of state: the output that it keeps
    std::vector<std::optional<ExtentRange>> ranges;
    Extents extents;
  };
  struct Length {
    Extent own;
    Extent value;  // `own`, or the formula that it has turned out to be
    std::size_t input;
    std::size_t dimension;
    bool is_open;  // no option gives its range, so it must turn out to be a formula
    bool is_kept = false;
  };

  void check_names() const;
  std::map<std::string, ExtentRange> bounds() const;
  [[noreturn]] void reject_dimension(const std::string& name, const std::set<std::string>& computed) const;
  void pair_state(const std::string& past, const std::string& present);
  void apply_flags(Input& input) const;
  void share_ranges(bool with_values);
  void apply_found_shapes();
  void make_extents();
  Extent length_for(std::size_t input, std::size_t dimension, std::int64_t open_max);
  std::string flag_for(const Input& input, std::size_t dimension, const char* value) const;
  [[noreturn]] void reject_free(const Input& input, std::size_t dimension) const;

  Extent resolved(const Extent& extent) const;
  bool solve(const Extent& zero);
  bool span_mask(const Graph& graph);
  std::string disagreement() const;
  void finish(Graph& graph) const;

  std::vector<Input> inputs_;
  std::map<std::string, Port> bound_;  // inputs that are constants
  std::vector<Port> outputs_;
  const ModelOptions& options_;
  bool resizable_;
  std::vector<Length> lengths_;
  std::vector<std::string> notes_;
};

}  // namespace weft::models
