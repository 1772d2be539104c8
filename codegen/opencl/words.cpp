#include "codegen/opencl/words.h"

#include <unordered_set>

#include "dsl/simplify.h"

namespace weft::opencl {

using namespace ir;

namespace {

constexpr int word_bytes = 4;

int per_word(Type type) { return word_bytes / static_cast<int>(size_of(type)); }
bool fills_words(Type type, int lanes) { return type != boolean && bits_of(type) < 32 && lanes % per_word(type) == 0; }
bool is_instruction(const Expr& e) { return e->op == Op::dot || e->op == Op::matrix; }

Expr in_words(Op op, const Expr& like, Type type, std::vector<Expr> args, const Tensor& tensor = {}) {
  const auto lanes = static_cast<uint8_t>(like->lanes / per_word(type));
  return finish({.op = op, .type = u32, .lanes = lanes, .args = std::move(args), .tensor = tensor});
}

class WordMover {
 public:
  explicit WordMover(Kernel& kernel) : kernel_(kernel) {
    for (const KernelBuffer& buffer : kernel.buffers) {
      if (buffer.memory == Memory::private_) packed_.insert(buffer.tensor.node());
    }
    // One array that is unpacked can leave a copy from it with nothing to gain.
    for (size_t before = 0; before != packed_.size();) {
      before = packed_.size();
      visit(kernel.body, [&](const Stmt& stmt) { unpack_where_needed(*stmt); });
    }
  }

  Block run() {
    return rewrite(Block(kernel_.body), [&](const Stmt& stmt) -> Block {
      if (stmt->kind != StmtKind::store) return {stmt};
      if (is_instruction(stmt->value)) {
        std::vector<Expr> args = stmt->value->args;
        for (auto operand = args.begin() + 1; operand != args.end(); ++operand)
          *operand = words(*operand, operand->type());
        return {make_store(stmt->buffer, stmt->indices, with_args(stmt->value, args), stmt->stage)};
      }
      if (!stores_words(*stmt)) return {stmt};
      const Type type = stmt->buffer.type();
      return {make_store(view(stmt->buffer), {simplify(stmt->indices[0] / per_word(type))}, words(stmt->value, type),
                         stmt->stage)};
    });
  }

 private:
  bool is_packed(const Tensor& tensor) const { return packed_.contains(tensor.node()); }

  bool is_word_access(const Tensor& tensor, const Expr& position, int lanes) const {
    const Memory memory = kernel_.buffer(tensor).memory;
    return fills_words(tensor.type(), lanes) && Linear::of(position).divisor() % per_word(tensor.type()) == 0 &&
           memory != Memory::image && (memory != Memory::private_ || is_packed(tensor)) && !position->has_load;
  }

  // Whether `e` only chooses among words of `type` that are in memory, or constant.
  bool is_move(const Expr& e, Type type) const {
    switch (e->op) {
      case Op::load: return e.type() == type && is_word_access(e->tensor, e->args[0], e->lanes);
      case Op::cast: return type == f16 && is_float(e.type()) && is_move(e->args[0], type);
      case Op::select: return e->args[0]->lanes == 1 && is_move(e->args[1], type) && is_move(e->args[2], type);
      case Op::broadcast: return e->args[0]->op == Op::constant && (type != f16 || is_positive_zero(e->args[0]));
      default: return false;
    }
  }

  static bool is_positive_zero(const Expr& e) { return equal(e, make_float(e.type(), 0)); }

  bool stores_words(const StmtNode& store) const {
    return is_word_access(store.buffer, store.indices[0], store.value->lanes) &&
           (is_packed(store.buffer) || is_move(store.value, store.buffer.type()));
  }

  // A private array stays packed if arithmetic never reads it.
  void unpack_where_needed(const StmtNode& stmt) {
    if (!stmt.value.defined()) return;
    for (const Expr& index : stmt.indices) unpack_reads(index);
    if (is_instruction(stmt.value)) {
      unpack_reads(stmt.value->args[0]);
    } else if (stmt.kind == StmtKind::store && stores_words(stmt) && is_move(stmt.value, stmt.buffer.type())) {
      visit(stmt.value, [&](const Expr& e) {
        if (e->op == Op::select) unpack_reads(e->args[0]);
        return e->has_load;
      });
    } else {
      unpack_reads(stmt.value);
    }
    if (stmt.kind == StmtKind::store && !stores_words(stmt)) packed_.erase(stmt.buffer.node());
  }

  void unpack_reads(const Expr& e) {
    for (const Tensor& read : tensors_read(e)) packed_.erase(read.node());
  }

  Expr words(const Expr& e, Type type) {
    if (!is_move(e, type)) return in_words(Op::pack, e, type, {e.type() == type ? e : with_type(e, type)});
    switch (e->op) {
      case Op::load: return in_words(Op::load, e, type, {simplify(e->args[0] / per_word(type))}, view(e->tensor));
      case Op::cast: return words(e->args[0], type);
      case Op::select:
        return in_words(Op::select, e, type, {e->args[0], words(e->args[1], type), words(e->args[2], type)});
      default: {
        const int64_t mask = (int64_t{1} << bits_of(type)) - 1;
        const Expr word = make_int(u32, (as_int(e->args[0]).value_or(0) & mask) * (UINT32_MAX / mask));
        return e->lanes == per_word(type) ? word : in_words(Op::broadcast, e, type, {word});
      }
    }
  }

  static Expr with_type(const Expr& e, Type type) {
    return finish({.op = Op::cast, .type = type, .lanes = e->lanes, .args = {e}});
  }

  // The same storage, as words.
  Tensor view(const Tensor& tensor) {
    Tensor& words = views_[tensor.node()];
    if (words.defined()) return words;
    KernelBuffer buffer = kernel_.buffer(tensor);
    buffer.elements = ceil_div(buffer.elements, per_word(tensor.type()));
    buffer.tensor = words = make_buffer(tensor.name() + (is_packed(tensor) ? "" : "_words"), u32, {buffer.elements});
    kernel_.buffers.push_back(buffer);
    return words;
  }

  Kernel& kernel_;
  std::unordered_set<const TensorNode*> packed_;
  std::unordered_map<const TensorNode*, Tensor> views_;
};

}  // namespace

void move_words(Kernel& kernel) { kernel.body = WordMover(kernel).run(); }

}  // namespace weft::opencl
