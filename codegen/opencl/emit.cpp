#include "codegen/opencl/emit.h"

#include <algorithm>
#include <map>

#include "codegen/opencl/approximations.h"
#include "codegen/opencl/atomics.h"
#include "codegen/opencl/barriers.h"
#include "codegen/opencl/chain.h"
#include "codegen/opencl/checks.h"
#include "codegen/opencl/declarations.h"
#include "codegen/opencl/fields.h"
#include "codegen/opencl/halves.h"
#include "codegen/opencl/images.h"
#include "codegen/opencl/lean_loads.h"
#include "codegen/opencl/names.h"
#include "codegen/opencl/operations.h"
#include "codegen/opencl/ptx.h"
#include "codegen/opencl/words.h"
#include "codegen/passes/lean_loops.h"
#include "dsl/error.h"
#include "dsl/simplify.h"
#include "dsl/sweeps.h"
#include "schedules/lengths.h"

namespace weft::opencl {

using namespace ir;

namespace {

constexpr int64_t most_unrolled_unasked = 32;

class Emitter {
 public:
  Emitter(const FlatKernel& flat, const Target& target, int offset_bits, std::vector<std::string> checks)
      : flat_(flat),
        kernel_(flat.kernel),
        lean_(target.lean_loops),
        operations_(target),
        checks_(std::move(checks), names_, operations_),
        declared_(declare(kernel_, target, offset_bits, names_, operations_)),
        scopes_(1) {}

  Source run(const std::string& name) {
    for (const std::string& text : declared_.statements) line(text);
    for (const auto& [scalar, text] : declared_.scalars) variables_[scalar] = {text, 0};
    kernel_.is_phase ? take_place_from_chain() : ask_for_place();
    const size_t start_of_body = scopes_[0].text.size();
    emit(with_unconditional_barriers(kernel_));
    const std::string body = scopes_[0].text.substr(start_of_body);
    scopes_[0].text.resize(start_of_body);
    for (const std::string& text : checks_.declarations()) line(text);
    scopes_[0].text += body;
    for (const std::string& text : checks_.reports(declared_.status, declared_.first_check)) line(text);
    const std::string attributes =
        kernel_.is_phase
            ? "static __attribute__((always_inline))"
            : fmt::format("__kernel __attribute__((reqd_work_group_size({}, 1, 1)))", flat_.thread.extent());
    return {
        fmt::format("{}{}{}\nvoid {}(\n    {}) {{\n{}}}\n", meets_barriers_ ? barrier_macros : "",
                    operations_.helpers(), attributes, name, join(declared_.parameters, ",\n    "), scopes_[0].text),
        operations_.extensions()};
  }

 private:
  // A pair of braces. Its text joins its parent's only when it closes, so that code can still be added before it.
  struct Scope {
    std::string text;
    bool unrolled = false;
    bool guarded = false;
    ExprMap<std::string> indices;
    std::map<const Array*, ExprMap<std::string>> cursors;  // pointers that a serial loop advances,
    std::vector<std::string> advances;                     // and the statements that do so
    ExprMap<std::string> values;                           // of the current statement only, as a store may change them
  };
  struct Variable {
    std::string name;
    size_t scope;
  };

  void ask_for_place() {
    for (const auto& [var, source] : {std::pair{flat_.group, "get_group_id"}, {flat_.thread, "get_local_id"}}) {
      if (var.extent() > 1)
        line(fmt::format("const {} {} = {}(0);", held_type(var.node()->type), enter(var.node()), source));
    }
  }

  void take_place_from_chain() {
    const std::string group = enter(flat_.group.node());
    const std::string thread = enter(flat_.thread.node());
    declared_.parameters.push_back(fmt::format("const int {}, const int {}", group, thread));
    line(fmt::format("__builtin_assume((uint){} < {} && (uint){} < {});", group, flat_.group.extent(), thread,
                     flat_.thread.extent()));
  }

  std::string count(const Extent& length) {
    return length.is_static() ? std::to_string(length.max()) : hoisted(simplify(length), "count").within(11);
  }

  std::string enter(const Var& var) {
    // Loops that are not nested in each other may share a name.
    std::string& name = loop_names_[{var->name, scopes_.size()}];
    if (name.empty() || scopes_.size() == 1) name = names_.fresh(var->name);
    variables_[var.get()] = {name, scopes_.size() - 1};
    return name;
  }

  void line(const std::string& text) { scopes_.back().text += std::string(2 * scopes_.size(), ' ') + text + '\n'; }

  std::string close_scope() {
    std::string text = std::move(scopes_.back().text);
    scopes_.pop_back();
    return text;
  }

  void emit_braces(const std::string& head, const std::string& body) {
    line(head + " {");
    scopes_.back().text += body;
    line("}");
  }

  void emit(const Block& block) {
    for (const Stmt& stmt : block) {
      if (stmt->kind == StmtKind::instruction) {
        instruct(*stmt);
      } else if (stmt->kind == StmtKind::barrier && kernel_.is_phase) {
        line(team_barrier(declared_.team, flat_.thread.extent()));
      } else if (stmt->kind == StmtKind::barrier) {
        line("WEFT_END_OF_PHASE;");
        line("barrier(CLK_LOCAL_MEM_FENCE);");
      } else if (stmt->kind == StmtKind::loop) {
        loop(stmt);
      } else if (stmt->kind == StmtKind::guard) {
        begin_statement(*stmt);
        const Code condition = value(stmt->value);
        scopes_.push_back({.guarded = true});
        emit(stmt->body);
        const std::string entry =
            is_always_entered(stmt, kernel_) ? "WEFT_ENTERS_ALL || " + condition.within(5) : condition.text;
        emit_braces(fmt::format("if ({})", entry), close_scope());
      } else {
        begin_statement(*stmt);
        store(*stmt);
      }
    }
  }

  void loop(const Stmt& stmt) {
    const Axis& var = stmt->vars[0];
    std::string end = count(var.length());
    if (!is_static(var) && is_always_entered(stmt, kernel_))
      end = fmt::format("max({}, ({})WEFT_ENTERS_ALL)", end, held_type(simplify(var.length()).type()));
    scopes_.push_back({.unrolled = stmt->loop_kind == LoopKind::unrolled});
    const std::string name = enter(var.node());
    emit(stmt->body);
    for (const std::string& advance : scopes_.back().advances) line(advance);
    const std::string body = close_scope();
    if (stmt->loop_kind == LoopKind::unrolled) line("#pragma unroll");
    if (lean_ && stmt->loop_kind == LoopKind::serial && !indexes_private_array(kernel_, stmt)) {
      // A phone's compiler would unroll a short loop, start all of its loads at once, and spill. Mesa's do so despite
      // the pragma, unless they cannot know the count. Launches have one dimension.
      line("#pragma unroll 1");
      if (is_static(var) && var.extent() <= most_unrolled_unasked) end += " * (int)get_work_dim()";
    }
    if (meets_barriers_ && !has_barrier(stmt->body) && end != std::to_string(var.extent())) end += " + WEFT_OWN_ZERO";
    emit_braces(fmt::format("for ({1} {0} = 0; {0} < {2}; ++{0})", name, held_type(var.node()->type), end), body);
  }

  void instruct(const StmtNode& stmt) {
    begin_statement(stmt);
    operations_.uses_extension(nvidia_extension);
    const auto array = [&](const Expr& load) -> const Array& { return declared_.arrays.at(load->tensor.node()); };
    line(ptx_statement(stmt, {[&](const Expr& load) { return pointer(array(load), load->args[0]); },
                              [&](const Expr& load) { return element(array(load), load->args[0], 1, true)->text; },
                              [&](const Expr& e) { return value(e).text; }}));
  }

  void begin_statement(const StmtNode& stmt) {
    for (Scope& scope : scopes_) scope.values.clear();
    uses_.clear();
    count_uses(stmt.value);
  }

  void count_uses(const Expr& e) {
    if (++uses_[e] > 1) return;
    for (const Expr& arg : e->args) count_uses(arg);
  }

  Code value(const Expr& e) {
    if (e->op == Op::var) {
      const Code name{variables_.at(e->var.get()).name};
      return e.type() == f16 ? operations_.round_to_half(1, name) : operations_.from_stored(e.type(), 1, name);
    }
    if (e->op == Op::constant) return operations_.apply(e, {});
    if (!e->has_load && e->lanes == 1) {
      const bool is_costly = e->op == Op::div || e->op == Op::mod || (lean_ && e->op == Op::select);
      if (is_integer(e.type()) && (is_costly || flat_.names.contains(e))) return hoisted(e, "i");
      if (lean_ && e.type() == boolean) return hoisted(e, "inside");
    }
    for (const Scope& scope : scopes_) {
      if (const auto known = scope.values.find(e); known != scope.values.end()) return {known->second};
    }
    const Code code = compute(e);
    if (uses_[e] <= 1 || (!e->has_load && e->depth <= 4)) return code;
    return named(e, code);
  }

  Code named(const Expr& e, const Code& code) {
    const std::string name = names_.fresh("v");
    line(fmt::format("const {} {} = {};", operations_.held(e.type(), e->lanes), name, code.text));
    return {scopes_.back().values[e] = name};
  }

  // The operand of a cast, which is checked if that is a narrowing.
  Code operand_of(const Expr& cast) {
    const Expr& operand = cast->args[0];
    Code code = value(operand);
    if (!cast->check) return code;
    if (uses_[operand] <= 1) code = named(operand, code);
    line(checks_.note(cast, code));
    return code;
  }

  Code compute(const Expr& e) {
    if (e->op == Op::load) return load(e);
    if (e->op == Op::select && e->args[0]->lanes == 1) return branch(e);
    if (e->op == Op::pack) return operations_.pack(e, without_conversion(e->args[0], e->args[0].type()));
    if (e->op == Op::cast && e.type() == f32 && e->args[0].type() == f16 && is_texel(e->args[0]))
      return read_image(image(declared_.arrays.at(e->args[0]->tensor.node()), f32), e->args[0]);
    if (const std::optional<FloatField> field = FloatField::of(e)) {
      const Code word = value(field->word);
      return field->spell(word, value(field->shift), operations_);
    }
    if (e->op == Op::cast) return operations_.apply(e, {operand_of(e)});
    if (e->op == Op::require) {
      line(checks_.note(e, value(e->args[0])));
      return value(e->args[1]);
    }
    std::vector<Code> args;
    for (const Expr& arg : operands_of(e, operations_.target())) args.push_back(value(arg));
    return operations_.apply(e, args);
  }

  // Only the chosen side may run, so a side that needs statements gets a block of its own.
  Code branch(const Expr& e) {
    const Code condition = value(e->args[0]);
    Code sides[2];
    std::string statements[2];
    for (int side = 0; side < 2; ++side) {
      scopes_.emplace_back();
      sides[side] = value(e->args[side + 1]);
      statements[side] = close_scope();
    }
    if (statements[0].empty() && statements[1].empty()) {
      return {fmt::format("{} ? {} : {}", condition.within(4), sides[0].within(4), sides[1].within(3)), 3};
    }
    const std::string name = names_.fresh("v");
    line(fmt::format("{} {};", operations_.held(e.type(), e->lanes), name));
    for (int side = 0; side < 2; ++side) {
      line(side == 0 ? fmt::format("if ({}) {{", condition.text) : "} else {");
      scopes_.back().text += statements[side];
      line(fmt::format("  {} = {};", name, sides[side].text));
    }
    line("}");
    return {name};
  }

  size_t scope_of(const Expr& e) const {
    size_t scope = e->op == Op::var ? variables_.at(e->var.get()).scope : 0;
    if (e->depth > 8) {
      for (const Var& var : free_vars(e)) scope = std::max(scope, variables_.at(var.get()).scope);
    } else {
      for (const Expr& arg : e->args) scope = std::max(scope, scope_of(arg));
    }
    return scope;
  }

  // Names index arithmetic in the outermost scope that has its variables. It loads nothing, so it is safe anywhere.
  Code hoisted(const Expr& e, const std::string& fallback_name) {
    if (e->args.empty()) return value(e);
    const size_t scope = scope_of(e);
    if (const auto known = scopes_[scope].indices.find(e); known != scopes_[scope].indices.end())
      return {known->second};
    return {in_scope(scope, [&] {
      const Code code = compute(e);
      const auto given = flat_.names.find(e);
      const std::string name = names_.fresh(given == flat_.names.end() ? fallback_name : given->second);
      line(fmt::format("const {} {} = {};", held_type(e.type()), name, code.text));
      return scopes_.back().indices[e] = name;
    })};
  }

  // What `declare` writes comes before the scopes inside that one.
  template <class Declare>
  std::string in_scope(size_t scope, const Declare& declare) {
    std::vector<Scope> inner(std::make_move_iterator(scopes_.begin() + static_cast<int>(scope) + 1),
                             std::make_move_iterator(scopes_.end()));
    scopes_.resize(scope + 1);
    std::string name = declare();
    scopes_.insert(scopes_.end(), std::make_move_iterator(inner.begin()), std::make_move_iterator(inner.end()));
    return name;
  }

  // Declares a pointer to that element. Counted in bytes, its offset is scaled in 32 bits, and is not added to those of
  // the accesses and scaled again for each.
  std::string declare_pointer(const Array& array, const Linear& position, const char* suffix) {
    const Type type = array.buffer->tensor.type();
    const std::string pointer = pointer_to(kernel_, type, array.buffer->owner);
    Linear bytes;
    bytes.add(position, static_cast<int64_t>(size_of(type)));
    const Code offset = value(bytes.expr());
    std::string name = names_.fresh(array.name + suffix);
    line(fmt::format("{0} {1} = ({0})(({2}){3} + {4});", pointer, name, pointer_to(kernel_, u8, array.buffer->owner),
                     array.name, offset.within(13)));
    return name;
  }

  // A pointer to `base`. It advances, if the innermost loop that it depends on moves it by a constant.
  std::string cursor(const Array& array, const Linear& base) {
    const Expr whole = base.expr();
    const size_t loop = scope_of(whole);
    if (const auto known = scopes_[loop].cursors[&array].find(whole); known != scopes_[loop].cursors[&array].end())
      return known->second;
    Linear start;
    int64_t step = 0;
    // Under a guard, llvmpipe takes a pointer that all threads share from the first, though that may never have set it.
    bool advances = loop > 0 && (uses(whole, flat_.thread) || std::ranges::none_of(scopes_, &Scope::guarded));
    for (const auto& [atom, coefficient] : base.terms) {
      if (scope_of(atom) < loop) {
        start.add(atom, coefficient);
      } else {
        step = coefficient;
        advances &= atom->op == Op::var;
      }
    }
    const std::string name = advances ? in_scope(loop - 1, [&] { return declare_pointer(array, start, "_next"); })
                                      : in_scope(loop, [&] { return declare_pointer(array, base, "_at"); });
    if (advances) scopes_[loop].advances.push_back(fmt::format("{} += {};", name, step));
    return scopes_[loop].cursors[&array][whole] = name;
  }

  // A position as a base, and an offset that unrolling makes constant. Apart, they become one register and immediates.
  std::pair<std::string, Code> address(const Array& array, const Expr& position) {
    const Linear sum = Linear::of(position);
    Linear base;
    Linear offset{.constant = sum.constant};
    for (const auto& [atom, coefficient] : sum.terms) {
      const bool by_unrolling = atom->op == Op::var && scopes_[scope_of(atom)].unrolled;
      (by_unrolling ? offset : base).add(atom, coefficient);
    }
    const bool stays_inside = array.buffer->owner.defined() || base.range().within(0, array.buffer->elements);
    if (position->has_load || base.terms.empty() || !stays_inside || !sum.range().within(INT64_MIN + 1, INT64_MAX - 1))
      return {array.name, value(position)};
    if (lean_ && array.buffer->owner.defined()) return {cursor(array, base), value(offset.expr())};
    const Code start = hoisted(base.expr(), array.name + "_at");
    if (offset.terms.empty() && offset.constant == 0) return {array.name, start};
    return {fmt::format("({} + {})", array.name, start.text), value(offset.expr())};
  }

  std::string pointer(const Array& array, const Expr& position) {
    const auto [start, offset] = address(array, position);
    return offset.text == "0" ? start : fmt::format("{} + {}", start, offset.within(13));
  }

  // An lvalue for the access, if there is one. Its type is the stored one, but ushort for a vector of halves.
  std::optional<Code> element(const Array& array, const Expr& position, int lanes, bool writes) {
    const Type type = array.buffer->tensor.type();
    const Memory memory = array.buffer->memory;
    if (array.lanes > 1) return Code{fmt::format("{}[{}]", array.name, value(simplify(position / lanes)).text)};
    if (lanes == 1 && (!operations_.is_stored_as_bits(type) || memory == Memory::private_)) {
      const auto [start, offset] = address(array, position);
      return Code{fmt::format("{}[{}]", start, offset.text)};
    }
    const bool aligned = Linear::of(position).divisor() % lanes == 0 &&
                         (memory != Memory::local || lanes * size_of(type) <= local_alignment);
    if (lanes == 1 || memory == Memory::private_ || !aligned) return std::nullopt;
    // vloadn assumes only the element's alignment, so it becomes n scalar loads.
    return Code{
        fmt::format("*({} {}{}*)({})", space_of(memory), writes ? "" : "const ",
                    stored_type(operations_.is_stored_as_bits(type) ? u16 : type, lanes), pointer(array, position)),
        unary_precedence};
  }

  static bool holds_registers(const Array& array) {
    return array.buffer->memory == Memory::private_ && array.buffer->tensor.type() != boolean;
  }
  std::string suffix(const Array& array, int lanes) const {
    const bool halves = operations_.is_stored_as_bits(array.buffer->tensor.type()) && !holds_registers(array);
    return (halves ? "_half" : "") + (lanes > 1 ? std::to_string(lanes) : "");
  }

  bool is_texel(const Expr& e) const {
    return e->op == Op::load && declared_.arrays.at(e->tensor.node()).buffer->memory == Memory::image;
  }

  // `type` is that of the texels in registers.
  Image image(const Array& array, Type type) {
    return {array.name, type, operations_.held(type), operations_, [this](const Expr& index) { return value(index); }};
  }

  Code load(const Expr& e) {
    const Array& array = declared_.arrays.at(e->tensor.node());
    if (array.buffer->memory == Memory::image) return read_image(image(array, e.type()), e);
    const std::optional<Code> direct = element(array, e->args[0], e->lanes, false);
    const Code code =
        direct ? *direct : Code{fmt::format("vload{}(0, {})", suffix(array, e->lanes), pointer(array, e->args[0]))};
    return holds_registers(array) || (e.type() == f16 && !direct) ? code
                                                                  : operations_.from_stored(e.type(), e->lanes, code);
  }

  // Storing as `type` converts, so a cast to the same end would do it twice.
  Code without_conversion(const Expr& e, Type type) {
    if (e->op != Op::cast || bits_of(type) >= 32) return value(e);
    const Type from = e->args[0].type();
    const bool converts = operations_.is_stored_as_bits(type) ? is_float(from) : is_integer(type) && is_integer(from);
    return converts ? operand_of(e) : value(e);
  }

  void store(const StmtNode& stmt) {
    const Array& array = declared_.arrays.at(stmt.buffer.node());
    const Type type = stmt.buffer.type();
    if (stmt.value->op == Op::combine) {
      const std::string element = pointer(array, stmt.indices[0]);
      return line(atomic_statement(combiner_of(stmt.value), type, space_of(array.buffer->memory), element,
                                   value(stmt.value->args[0]), operations_));
    }
    if (array.buffer->memory == Memory::image)
      return line(write_image(image(array, type), stmt.indices, value(stmt.value)));
    const int lanes = stmt.value->lanes;
    const std::optional<Code> direct = element(array, stmt.indices[0], lanes, true);
    const Expr& stored = stmt.value;
    const bool accumulates = direct && type == f32 && stored->op == Op::add && stored->args[0]->tensor == stmt.buffer &&
                             stored->args[0]->lanes == lanes && equal(stored->args[0]->args, stmt.indices);
    if (accumulates) return line(fmt::format("{} += {};", direct->text, value(stored->args[1]).text));
    Code code = holds_registers(array) ? value(stored) : without_conversion(stored, type);
    if (!holds_registers(array) && (type != f16 || direct)) code = operations_.to_stored(type, lanes, code);
    if (direct) return line(fmt::format("{} = {};", direct->text, code.text));
    line(fmt::format("vstore{}({}, 0, {});", suffix(array, lanes), code.text, pointer(array, stmt.indices[0])));
  }

  const FlatKernel& flat_;
  const Kernel& kernel_;
  bool lean_;
  bool meets_barriers_ = kernel_.is_phase || has_barrier(kernel_.body);
  Names names_;
  Operations operations_;
  Checks checks_;
  Declarations declared_;
  std::vector<Scope> scopes_;
  std::unordered_map<const VarNode*, Variable> variables_;
  std::map<std::pair<std::string, size_t>, std::string> loop_names_;
  ExprMap<int> uses_;
};

}  // namespace

FlatKernel prepare(const Kernel& kernel, const Target& target, const PassObserver& observer) {
  const Kernel tensorized = apply_intrinsics(kernel, target);
  passed(observer, "apply_intrinsics", tensorized);
  FlatKernel flat = prepare_for_emission(tensorized, target, observer);
  if (target.has_intrinsic("ptx.approx")) {
    flat.kernel.body = approximate(flat.kernel.body);
    passed(observer, "approximate", flat.kernel);
  }
  if (target.lean_loops) {
    flat.kernel.body = unroll_in_source(flat.kernel.body);
    passed(observer, "unroll_in_source", flat.kernel);
  }
  flat.kernel.body = cut_guarded_loops(flat.kernel.body);
  passed(observer, "cut_guarded_loops", flat.kernel);
  move_words(flat.kernel);
  passed(observer, "move_words", flat.kernel);
  if (target.has_intrinsic("ptx.cp_async")) {
    flat.kernel.body = copy_in_background(flat.kernel);
    passed(observer, "copy_in_background", flat.kernel);
  }
  if (target.has_extension(half_extension)) {
    flat.kernel.body = narrow_to_halves(flat.kernel.body);
    passed(observer, "narrow_to_halves", flat.kernel);
  }
  if (target.lean_loops) {
    unguard_loads(flat.kernel);
    passed(observer, "unguard_loads", flat.kernel);
    widen_texels(flat.kernel);
    passed(observer, "widen_texels", flat.kernel);
  }
  return flat;
}

Source emit(const Kernel& kernel, const std::string& name, const Target& target, int offset_bits) {
  return Emitter(prepare(kernel, target), target, offset_bits, kernel.checks()).run(name);
}

}  // namespace weft::opencl
