#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/tensor.h"

namespace weft {

/// What one call computes: an operator, or a whole network. Its arguments keep the order and the names given here.
class Pipeline {
 public:
  /// Each output is a stage. `inputs` and `params` list every placeholder and scalar that the outputs depend on.
  Pipeline(std::string name, std::vector<Tensor> inputs, std::vector<Tensor> outputs, std::vector<Param> params = {},
           Location where = Location::current());

  const std::string& name() const { return name_; }
  const std::vector<Tensor>& inputs() const { return inputs_; }
  const std::vector<Tensor>& outputs() const { return outputs_; }
  const std::vector<Param>& params() const { return params_; }
  /// Every stage that an output depends on, each after the stages that it reads.
  const std::vector<Tensor>& stages() const { return stages_; }
  /// The first stage called `name`, or else the input or constant. This reaches what a library operator made.
  Tensor stage(std::string_view name, Location where = Location::current()) const;

 private:
  std::string name_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<Param> params_;
  std::vector<Tensor> stages_;
};

/// Computes the outputs on the host, straight from the definition. Slow, and the reference for every schedule.
std::vector<Buffer> evaluate(const Pipeline& pipeline, const std::vector<Buffer>& inputs,
                             const std::vector<double>& params = {});

/// Seeded values for each input of `pipeline`.
std::vector<Buffer> random_inputs(const Pipeline& pipeline, std::uint64_t seed = 0);

/// A versioned file of pipelines, constants included, which `weft` and `autosched` take as a SOURCE.
std::string to_json(const std::vector<Pipeline>& pipelines);
std::vector<Pipeline> pipelines_from_json(std::string_view json);

}  // namespace weft
