// Through LLVM's C API, whose headers compile in a fraction of the time of its C++ ones.
#include <fmt/core.h>
#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>

#include <mutex>
#include <stdexcept>

#include "codegen/llvm/c_interface.h"
#include "runtime/error.h"

namespace weft::codegen {
namespace {

template <class Ref>
using Owned = std::unique_ptr<std::remove_pointer_t<Ref>, void (*)(Ref)>;

std::string take_message(char* message) {
  return Owned<char*>(message ? message : LLVMCreateMessage(""), LLVMDisposeMessage).get();
}

void register_targets(){
#define WEFT_REGISTER(Name)           \
  LLVMInitialize##Name##TargetInfo(); \
  LLVMInitialize##Name##Target();     \
  LLVMInitialize##Name##TargetMC();   \
  LLVMInitialize##Name##AsmPrinter();
    WEFT_REGISTER(X86) WEFT_REGISTER(AArch64) WEFT_REGISTER(ARM)
#undef WEFT_REGISTER
}

Owned<LLVMTargetMachineRef> machine_for(const std::string& host) {
  static std::once_flag registered;
  std::call_once(registered, register_targets);

  const std::string triple =
      take_message(host.empty() ? LLVMGetDefaultTargetTriple() : LLVMNormalizeTargetTriple(host.c_str()));
  const std::string processor = triple.substr(0, triple.find('-'));
  // LLVM ends the process on some triples that it cannot serve, so only known ones reach it.
  const bool is_arm32 = processor == "arm" || processor == "armv7" || processor == "armv7l" || processor == "armv7a";
  const bool is_known = processor == "x86_64" || processor == "aarch64" ||
                        (is_arm32 && triple.find("-linux-gnueabi") != std::string::npos) ||
                        (is_arm32 && triple.find("-linux-android") != std::string::npos);
  LLVMTargetRef target = nullptr;
  if (!is_known || triple.find("-linux") == std::string::npos ||
      LLVMGetTargetFromTriple(triple.c_str(), &target, nullptr)) {
    throw runtime::Error(WEFT_INVALID_ARGUMENT,
                         fmt::format("cannot make host stubs for '{}'. Use x86_64-linux-gnu, aarch64-linux-gnu, "
                                     "aarch64-linux-android or armv7l-linux-gnueabihf",
                                     host.empty() ? triple : host));
  }
  // The floating-point unit that the hard-float ABI demands, and no more.
  const char* const features = is_arm32 && triple.ends_with("hf") ? "+v7,+vfp3d16,-neon,-d32" : "";
  return {LLVMCreateTargetMachine(target, triple.c_str(), "generic", features, LLVMCodeGenLevelDefault, LLVMRelocPIC,
                                  LLVMCodeModelDefault),
          LLVMDisposeTargetMachine};
}

/// A module of stubs. Each packs its arguments into two arrays, and hands them to the runtime with its plan.
class StubModule {
 public:
  StubModule(const std::string& name, LLVMTargetMachineRef machine)
      : machine_(machine), module_(LLVMModuleCreateWithNameInContext(name.c_str(), context_.get()), LLVMDisposeModule) {
    const Owned<LLVMTargetDataRef> layout(LLVMCreateTargetDataLayout(machine), LLVMDisposeTargetData);
    LLVMSetTarget(module_.get(), take_message(LLVMGetTargetMachineTriple(machine)).c_str());
    LLVMSetModuleDataLayout(module_.get(), layout.get());
    size_type_ = LLVMIntPtrTypeInContext(context_.get(), layout.get());
    call_ = declare("weft_stub_call", {pointer_, pointer_, size_type_, pointer_, pointer_});
    load_ = declare("weft_stub_load", {pointer_, pointer_, size_type_});
  }

  void add_stub(const CFunction& function) {
    const runtime::Plan& plan = *function.plan;
    const Embedded embedded = plans_.emplace_back(embed(function));
    std::vector<LLVMTypeRef> types(1 + plan.inputs.size(), pointer_);
    for (const runtime::ScalarInfo& scalar : plan.scalars) types.push_back(scalar_type(scalar.type));
    types.resize(types.size() + plan.outputs.size(), pointer_);
    LLVMValueRef stub = define(function.name, types);

    std::vector<LLVMValueRef> tensors;
    std::vector<LLVMValueRef> scalars;
    for (unsigned i = 1; i < types.size(); ++i) {
      LLVMValueRef parameter = LLVMGetParam(stub, i);
      if (types[i] == pointer_) {
        tensors.push_back(parameter);
      } else {
        scalars.push_back(widen(parameter, plan.scalars[scalars.size()].type));
      }
    }
    LLVMBuildRet(builder_.get(), call(call_, {LLVMGetParam(stub, 0), embedded.data, embedded.size,
                                              stack_array(pointer_, tensors), stack_array(integer(64), scalars)}));
  }

  /// Loads each plan added so far, and returns the first failure.
  void add_load_function(const std::string& name) {
    LLVMValueRef function = define(name, {pointer_});
    LLVMValueRef ok = LLVMConstInt(integer(32), WEFT_OK, false);
    for (const Embedded& plan : plans_) {
      LLVMValueRef status = call(load_, {LLVMGetParam(function, 0), plan.data, plan.size});
      LLVMBasicBlockRef failed = LLVMAppendBasicBlockInContext(context_.get(), function, "failed");
      LLVMBasicBlockRef next = LLVMAppendBasicBlockInContext(context_.get(), function, "next");
      LLVMBuildCondBr(builder_.get(), LLVMBuildICmp(builder_.get(), LLVMIntEQ, status, ok, ""), next, failed);
      LLVMPositionBuilderAtEnd(builder_.get(), failed);
      LLVMBuildRet(builder_.get(), status);
      LLVMPositionBuilderAtEnd(builder_.get(), next);
    }
    LLVMBuildRet(builder_.get(), ok);
  }

  runtime::Bytes emit() const {
    char* message = nullptr;
    const bool broken = LLVMVerifyModule(module_.get(), LLVMReturnStatusAction, &message);
    if (const std::string text = take_message(message); broken) throw std::logic_error("invalid host stubs: " + text);
    LLVMMemoryBufferRef buffer = nullptr;
    if (LLVMTargetMachineEmitToMemoryBuffer(machine_, module_.get(), LLVMObjectFile, &message, &buffer)) {
      throw std::logic_error("LLVM could not emit the host stubs: " + take_message(message));
    }
    const Owned<LLVMMemoryBufferRef> owner(buffer, LLVMDisposeMemoryBuffer);
    const auto object = std::as_bytes(std::span(LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)));
    return {object.begin(), object.end()};
  }

 private:
  struct Embedded {
    LLVMValueRef data;
    LLVMValueRef size;
  };

  LLVMTypeRef integer(unsigned bits) const { return LLVMIntTypeInContext(context_.get(), bits); }

  LLVMTypeRef scalar_type(DLDataType type) const {
    if (type.code == kDLFloat) return LLVMFloatTypeInContext(context_.get());
    return integer(type.code == runtime::bool_type.code ? 1 : type.bits);
  }

  /// To a weft_scalar. A narrow integer is extended here, as ABIs differ on whether the caller has done so.
  LLVMValueRef widen(LLVMValueRef value, DLDataType type) const {
    if (type.code == kDLFloat)
      return LLVMBuildFPExt(builder_.get(), value, LLVMDoubleTypeInContext(context_.get()), "");
    return LLVMBuildIntCast2(builder_.get(), value, integer(64), type.code == kDLInt, "");
  }

  Embedded embed(const CFunction& function) const {
    const runtime::Bytes bytes = serialize_plan(*function.plan);
    LLVMValueRef contents =
        LLVMConstStringInContext2(context_.get(), reinterpret_cast<const char*>(bytes.data()), bytes.size(), true);
    LLVMValueRef global = LLVMAddGlobal(module_.get(), LLVMTypeOf(contents), (function.name + ".plan").c_str());
    LLVMSetInitializer(global, contents);
    LLVMSetGlobalConstant(global, true);
    LLVMSetLinkage(global, LLVMInternalLinkage);
    LLVMSetSection(global, (".rodata." + function.name).c_str());
    return {global, LLVMConstInt(size_type_, bytes.size(), false)};
  }

  LLVMValueRef declare(const std::string& name, std::vector<LLVMTypeRef> parameters) const {
    LLVMValueRef function = LLVMAddFunction(module_.get(), name.c_str(),
                                            LLVMFunctionType(integer(32), parameters.data(), parameters.size(), false));
    constexpr int asynchronous_tables = 2;
    for (const auto& [attribute, value] :
         {std::pair<std::string_view, int>{"nounwind", 0}, {"uwtable", asynchronous_tables}}) {
      const unsigned kind = LLVMGetEnumAttributeKindForName(attribute.data(), attribute.size());
      LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                              LLVMCreateEnumAttribute(context_.get(), kind, value));
    }
    return function;
  }

  /// In a section of its own, like each plan, so that a linker can drop what the application does not call.
  LLVMValueRef define(const std::string& name, std::vector<LLVMTypeRef> parameters) const {
    LLVMValueRef function = declare(name, std::move(parameters));
    LLVMSetSection(function, (".text." + name).c_str());
    LLVMPositionBuilderAtEnd(builder_.get(), LLVMAppendBasicBlockInContext(context_.get(), function, "entry"));
    return function;
  }

  LLVMValueRef call(LLVMValueRef function, std::vector<LLVMValueRef> arguments) const {
    return LLVMBuildCall2(builder_.get(), LLVMGlobalGetValueType(function), function, arguments.data(),
                          arguments.size(), "");
  }

  LLVMValueRef stack_array(LLVMTypeRef element, const std::vector<LLVMValueRef>& values) const {
    if (values.empty()) return LLVMConstNull(pointer_);
    LLVMValueRef array = LLVMBuildAlloca(builder_.get(), LLVMArrayType2(element, values.size()), "");
    for (size_t i = 0; i < values.size(); ++i) {
      LLVMValueRef index = LLVMConstInt(size_type_, i, false);
      LLVMBuildStore(builder_.get(), values[i], LLVMBuildInBoundsGEP2(builder_.get(), element, array, &index, 1, ""));
    }
    return array;
  }

  LLVMTargetMachineRef machine_;
  Owned<LLVMContextRef> context_{LLVMContextCreate(), LLVMContextDispose};
  Owned<LLVMModuleRef> module_;
  Owned<LLVMBuilderRef> builder_{LLVMCreateBuilderInContext(context_.get()), LLVMDisposeBuilder};
  LLVMTypeRef pointer_ = LLVMPointerTypeInContext(context_.get(), 0);
  LLVMTypeRef size_type_;
  LLVMValueRef call_;
  LLVMValueRef load_;
  std::vector<Embedded> plans_;
};

}  // namespace

runtime::Bytes emit_host_stubs(const CInterface& interface, const std::string& host) {
  const Owned<LLVMTargetMachineRef> machine = machine_for(host);
  StubModule module(interface.prefix, machine.get());
  for (const CFunction& function : interface.functions) module.add_stub(function);
  module.add_load_function(interface.load_function);
  return module.emit();
}

}  // namespace weft::codegen
