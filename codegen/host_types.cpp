#include "codegen/host_types.h"

#include "dsl/ir.h"

namespace weft::ir {

DLDataType to_dlpack(Type type) {
  if (type == boolean) return runtime::bool_type;
  const DLDataTypeCode code = is_float(type) ? kDLFloat : is_signed(type) ? kDLInt : kDLUInt;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(bits_of(type)), 1};
}

std::optional<Type> from_dlpack(DLDataType type) {
  for (const Type ours : {boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, f32}) {
    const DLDataType theirs = to_dlpack(ours);
    if (theirs.code == type.code && theirs.bits == type.bits && type.lanes == 1) return ours;
  }
  return std::nullopt;
}

runtime::Number to_number(Type type, double value) {
  if (is_float(type)) return make_float(type, value)->value.real;
  // Not narrowed to the type itself, which would hide a value that is out of range.
  return make_float(type == u64 ? u64 : i64, value)->value.integer;
}

}  // namespace weft::ir
