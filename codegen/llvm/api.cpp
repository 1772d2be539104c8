#include "codegen/llvm/api.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <mutex>
#include <stdexcept>

namespace weft::codegen {
namespace {

void register_targets() {
#define WEFT_REGISTER(Name)           \
  LLVMInitialize##Name##TargetInfo(); \
  LLVMInitialize##Name##Target();     \
  LLVMInitialize##Name##TargetMC();   \
  LLVMInitialize##Name##AsmParser();  \
  LLVMInitialize##Name##AsmPrinter()
  WEFT_REGISTER(X86);
  WEFT_REGISTER(AArch64);
  WEFT_REGISTER(ARM);
#undef WEFT_REGISTER
}

}  // namespace

std::string take_message(char* message) {
  return Owned<char*>(message ? message : LLVMCreateMessage(""), LLVMDisposeMessage).get();
}

Owned<LLVMTargetMachineRef> make_machine(const std::string& triple, const std::string& features, LLVMCodeModel model) {
  static std::once_flag registered;
  std::call_once(registered, register_targets);
  LLVMTargetRef target = nullptr;
  if (LLVMGetTargetFromTriple(triple.c_str(), &target, nullptr)) throw std::logic_error("LLVM has no target " + triple);
  return {LLVMCreateTargetMachine(target, triple.c_str(), "generic", features.c_str(), LLVMCodeGenLevelDefault,
                                  LLVMRelocPIC, model),
          LLVMDisposeTargetMachine};
}

ModuleBuilder::ModuleBuilder(const std::string& name, Owned<LLVMTargetMachineRef> machine)
    : machine_(std::move(machine)),
      module_(LLVMModuleCreateWithNameInContext(name.c_str(), context()), LLVMDisposeModule) {
  const Owned<LLVMTargetDataRef> layout(LLVMCreateTargetDataLayout(machine_.get()), LLVMDisposeTargetData);
  LLVMSetTarget(module(), take_message(LLVMGetTargetMachineTriple(machine_.get())).c_str());
  LLVMSetModuleDataLayout(module(), layout.get());
}

Value ModuleBuilder::add_function(const std::string& name, LLVMTypeRef result,
                                  std::vector<LLVMTypeRef> parameters) const {
  Value function =
      LLVMAddFunction(module(), name.c_str(), LLVMFunctionType(result, parameters.data(), parameters.size(), false));
  add_attribute(function, LLVMAttributeFunctionIndex, "nounwind");
  return function;
}

void ModuleBuilder::add_attribute(Value function, unsigned place, std::string_view name, std::uint64_t value) const {
  const unsigned kind = LLVMGetEnumAttributeKindForName(name.data(), name.size());
  LLVMAddAttributeAtIndex(function, place, LLVMCreateEnumAttribute(context(), kind, value));
}

LLVMBasicBlockRef ModuleBuilder::add_block(const char* name) const {
  return LLVMAppendBasicBlockInContext(context(), LLVMGetBasicBlockParent(block()), name);
}

Value ModuleBuilder::call(Value function, std::vector<Value> arguments) const {
  return LLVMBuildCall2(*this, LLVMGlobalGetValueType(function), function, arguments.data(), arguments.size(), "");
}

Value ModuleBuilder::intrinsic(std::string_view name, std::vector<LLVMTypeRef> overloads,
                               std::vector<Value> arguments) const {
  const unsigned id = LLVMLookupIntrinsicID(name.data(), name.size());
  if (id == 0) throw std::logic_error("LLVM has no intrinsic " + std::string(name));
  return call(LLVMGetIntrinsicDeclaration(module(), id, overloads.data(), overloads.size()), std::move(arguments));
}

void ModuleBuilder::finish(const char* passes) const {
  char* message = nullptr;
  const bool broken = LLVMVerifyModule(module(), LLVMReturnStatusAction, &message);
  if (const std::string text = take_message(message); broken) throw std::logic_error("invalid LLVM IR: " + text);
  if (passes == nullptr) return;
  const Owned<LLVMPassBuilderOptionsRef> options(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  if (LLVMErrorRef error = LLVMRunPasses(module(), passes, machine_.get(), options.get())) {
    throw std::logic_error(Owned<char*>(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage).get());
  }
}

std::string ModuleBuilder::text() const { return take_message(LLVMPrintModuleToString(module())); }

runtime::Bytes ModuleBuilder::emit() const {
  char* message = nullptr;
  LLVMMemoryBufferRef buffer = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine_.get(), module(), LLVMObjectFile, &message, &buffer)) {
    throw std::logic_error("LLVM could not emit an object: " + take_message(message));
  }
  const Owned<LLVMMemoryBufferRef> owner(buffer, LLVMDisposeMemoryBuffer);
  const auto object = std::as_bytes(std::span(LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)));
  return {object.begin(), object.end()};
}

unsigned lanes_of(Value value) {
  LLVMTypeRef type = LLVMTypeOf(value);
  return LLVMGetTypeKind(type) == LLVMVectorTypeKind ? LLVMGetVectorSize(type) : 1;
}

LLVMTypeRef shaped(LLVMTypeRef element, Value like) {
  return lanes_of(like) == 1 ? element : LLVMVectorType(element, lanes_of(like));
}

Value splat(const ModuleBuilder& builder, Value value, unsigned lanes) {
  if (lanes == 1 || lanes_of(value) > 1) return value;
  Value nothing = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(value), lanes));
  return LLVMBuildShuffleVector(builder, LLVMBuildInsertElement(builder, nothing, value, builder.int64(0), ""), nothing,
                                LLVMConstNull(LLVMVectorType(builder.integer(32), lanes)), "");
}

}  // namespace weft::codegen
