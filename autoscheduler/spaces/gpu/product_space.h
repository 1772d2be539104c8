#pragma once

#include <cstdint>

#include "autoscheduler/spaces/knob_space.h"

namespace weft::autoscheduler {

/// A space for a contraction, seen as a batch of matrix products at the task's typical lengths.
template <class Tiling>
class ProductSpace : public KnobSpace<Tiling> {
 protected:
  explicit ProductSpace(const Subject& subject)
      : KnobSpace<Tiling>(subject),
        product_(*this->structure_.contraction),
        m_(this->task_.typical(product_.rows)),
        n_(this->task_.typical(product_.columns)),
        k_(this->task_.typical(this->structure_.reduced)),
        batch_(this->task_.typical(product_.batch)) {}

  Contraction product_;
  std::int64_t m_;
  std::int64_t n_;
  std::int64_t k_;
  std::int64_t batch_;
};

}  // namespace weft::autoscheduler
