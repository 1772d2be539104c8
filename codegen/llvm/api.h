// LLVM through its C API, whose headers compile in a fraction of the time of its C++ ones.
#pragma once

#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/plan.h"

namespace weft::codegen {

template <class Ref>
using Owned = std::unique_ptr<std::remove_pointer_t<Ref>, void (*)(Ref)>;
using Value = LLVMValueRef;

/// The text, which is then freed.
std::string take_message(char* message);

/// For position-independent code on x86 or ARM.
Owned<LLVMTargetMachineRef> make_machine(const std::string& triple, const std::string& features,
                                         LLVMCodeModel model = LLVMCodeModelDefault);

/// A module in the making, with a context of its own, so that each thread can have one.
class ModuleBuilder {
 public:
  ModuleBuilder(const std::string& name, Owned<LLVMTargetMachineRef> machine);

  LLVMContextRef context() const { return context_.get(); }
  LLVMModuleRef module() const { return module_.get(); }
  /// So that the object itself can be passed to the LLVMBuild functions.
  operator LLVMBuilderRef() const { return builder_.get(); }

  LLVMTypeRef integer(unsigned bits) const { return LLVMIntTypeInContext(context(), bits); }
  LLVMTypeRef real() const { return LLVMFloatTypeInContext(context()); }
  LLVMTypeRef pointer() const { return LLVMPointerTypeInContext(context(), 0); }
  Value int64(std::int64_t value) const { return LLVMConstInt(integer(64), value, true); }

  Value add_function(const std::string& name, LLVMTypeRef result, std::vector<LLVMTypeRef> parameters) const;
  /// `place` is LLVMAttributeFunctionIndex, or one more than a parameter's number.
  void add_attribute(Value function, unsigned place, std::string_view name, std::uint64_t value = 0) const;

  /// At the end of the function that is being built.
  LLVMBasicBlockRef add_block(const char* name) const;
  LLVMBasicBlockRef block() const { return LLVMGetInsertBlock(*this); }
  void move_to(LLVMBasicBlockRef block) const { LLVMPositionBuilderAtEnd(*this, block); }
  void begin_body(Value function) const { move_to(LLVMAppendBasicBlockInContext(context(), function, "entry")); }

  Value call(Value function, std::vector<Value> arguments) const;
  /// `overloads` are the types that the intrinsic's full name would spell out.
  Value intrinsic(std::string_view name, std::vector<LLVMTypeRef> overloads, std::vector<Value> arguments) const;

  /// Checks the module, and runs `passes` on it if there are any.
  void finish(const char* passes = nullptr) const;
  std::string text() const;
  /// An ELF object.
  runtime::Bytes emit() const;

 private:
  Owned<LLVMTargetMachineRef> machine_;
  Owned<LLVMContextRef> context_{LLVMContextCreate(), LLVMContextDispose};
  Owned<LLVMModuleRef> module_;
  Owned<LLVMBuilderRef> builder_{LLVMCreateBuilderInContext(context()), LLVMDisposeBuilder};
};

/// 1 for a scalar.
unsigned lanes_of(Value value);
/// `element`, in as many lanes as `like` has.
LLVMTypeRef shaped(LLVMTypeRef element, Value like);
/// A scalar in every lane. A vector is returned as it is, and so is a scalar for one lane.
Value splat(const ModuleBuilder& builder, Value value, unsigned lanes);

}  // namespace weft::codegen
