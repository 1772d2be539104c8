#include "schedules/lower/images.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "dsl/simplify.h"
#include "schedules/lengths.h"
#include "schedules/lower/storage.h"

namespace weft::ir {
namespace {

/// The coefficient of `lane`, and the other terms. Nothing if the expression is not linear in `lane`.
std::optional<std::pair<int64_t, Linear>> split_off(const Expr& e, const Axis& lane) {
  const Linear sum = Linear::of(simplify(e));
  std::pair<int64_t, Linear> parts{0, {.constant = sum.constant}};
  for (const auto& [atom, coefficient] : sum.terms) {
    if (atom->var == lane.node()) {
      parts.first = coefficient;
    } else if (uses(atom, lane)) {
      return std::nullopt;
    } else {
      parts.second.add(atom, coefficient);
    }
  }
  return parts;
}

/// Whether a condition that holds in a lane holds in all the lanes before it.
bool bounds_from_above(const Expr& condition, const Axis& lane) {
  if ((condition->op != Op::lt && condition->op != Op::le) || !is_signed(condition->args[0].type())) return false;
  const auto left = split_off(condition->args[0], lane);
  const auto right = split_off(condition->args[1], lane);
  return left && right && left->first >= right->first;
}

// Rows that end where a dimension does need no division to address. Of those, the squarest suits a 2-D cache best.
int64_t choose_row(const KernelBuffer& storage, const Target& target) {
  const int64_t texels = storage.elements / texel_channels;
  std::vector<int64_t> strides{storage.elements};
  for (const Linear::Term& term : Linear::of(simplify(storage.position)).terms) strides.push_back(term.coefficient);
  int64_t best = 0;
  const auto longer_side = [&](int64_t width) { return std::max(width, ceil_div(texels, width)); };
  for (const int64_t stride : strides) {
    const int64_t width = stride / texel_channels;
    if (width < 1 || stride % texel_channels != 0) continue;
    if (width > target.image_width || ceil_div(texels, width) > target.image_height) continue;
    if (best == 0 || longer_side(width) < longer_side(best)) best = width;
  }
  if (best == 0) {
    const auto least = static_cast<uint64_t>(
        std::max<double>(ceil_div(texels, std::max(target.image_height, 1)), std::sqrt(static_cast<double>(texels))));
    best = std::clamp<int64_t>(static_cast<int64_t>(std::bit_ceil(least)), 1, std::max(target.image_width, 1));
  }
  return best * texel_channels;
}

class TexelStoreFinder {
 public:
  explicit TexelStoreFinder(const Kernel& kernel) : image_(kernel.buffer(kernel.root)) { walk(kernel.body, {}, {}); }

  std::optional<TexelStore> result() const { return stores_ == 1 ? found_ : std::nullopt; }

 private:
  // `guards` are those inside `loop`.
  void walk(const Block& block, const Stmt& loop, const std::vector<Expr>& guards) {
    for (const Stmt& stmt : block) {
      define(*stmt, definitions_);
      if (stmt->kind == StmtKind::store && stmt->buffer == image_.tensor) {
        ++stores_;
        found_ = examine(*stmt, loop, guards);
      } else if (stmt->kind == StmtKind::guard) {
        std::vector<Expr> more = guards;
        more.push_back(substitute(stmt->value, definitions_));
        walk(stmt->body, loop, more);
      } else if (stmt->kind == StmtKind::loop && stmt->vars[0].extent() > 1) {
        walk(stmt->body, stmt, {});
      } else {
        walk(stmt->body, stmt->kind == StmtKind::spread ? nullptr : loop, guards);
      }
    }
  }

  std::optional<TexelStore> examine(const StmtNode& store, const Stmt& loop, const std::vector<Expr>& guards) const {
    Substitution indices;
    for (size_t d = 0; d < store.indices.size(); ++d)
      indices[image_.dims[d].node().get()] = simplify(substitute(store.indices[d], definitions_));
    const Expr position = simplify(substitute(image_.position, indices));
    if (Linear::of(position).divisor() % texel_channels == 0) return TexelStore{.is_partial = true};
    if (!loop || !is_static(loop->vars[0]) || !runs_along_texels(position, loop->vars[0])) return std::nullopt;
    const Axis& lane = loop->vars[0];
    TexelStore found{loop, lane.extent() % texel_channels != 0};
    for (const Expr& guard : guards) {
      for (const Expr& term : conjuncts(simplify(guard))) {
        if (term->has_load || (uses(term, lane) && !bounds_from_above(term, lane))) return std::nullopt;
        found.is_partial |= uses(term, lane);
      }
    }
    return found;
  }

  const KernelBuffer& image_;
  Substitution definitions_;
  int stores_ = 0;
  std::optional<TexelStore> found_;
};

}  // namespace

bool fits_image(int64_t elements, const Target& target) {
  return ceil_div(elements, texel_channels) <= int64_t{target.image_width} * target.image_height;
}

void shape_images(const ScheduleState& schedule, Kernel& kernel, const Target& target) {
  for (KernelBuffer& buffer : kernel.buffers) {
    if (buffer.memory != Memory::image) continue;
    buffer.row = choose_row(global_storage(schedule, buffer.owner), target);
    buffer.elements = std::max(round_up(buffer.elements, buffer.row), buffer.row);
  }
}

bool runs_along_texels(const Expr& position, const Axis& lane) {
  const auto parts = split_off(position, lane);
  return parts && parts->first == 1 && parts->second.divisor() % texel_channels == 0;
}

std::optional<TexelStore> find_texel_store(const Kernel& kernel) { return TexelStoreFinder(kernel).result(); }

}  // namespace weft::ir
