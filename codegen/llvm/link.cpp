#include "codegen/llvm/link.h"

#include <elf.h>

#include <cstring>
#include <stdexcept>

#include "dsl/error.h"

namespace weft::codegen {
namespace {

using runtime::Bytes;

template <class T>
T read_at(const Bytes& bytes, std::uint64_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

template <class T>
std::vector<T> read_table(const Bytes& bytes, std::uint64_t offset, std::uint64_t size) {
  std::vector<T> table(size / sizeof(T));
  std::memcpy(table.data(), bytes.data() + offset, size);
  return table;
}

/// The 32 bits at a place that refers to another, `distance` bytes on.
std::uint32_t relocated(std::uint32_t word, std::uint32_t type, std::int64_t distance, const std::string& kernel) {
  const auto bits = static_cast<std::uint32_t>(distance);
  if (type == R_X86_64_PC32 || type == R_X86_64_PLT32) return bits;
  if (type == R_AARCH64_CALL26 || type == R_AARCH64_JUMP26) return word | (bits >> 2 & 0x3ffffff);
  if (std::abs(distance) >= 1 << 20) {
    fail("device-limit", {}, fmt::format("the kernel '{}' has over 1 MiB of code; unroll less of it", kernel));
  }
  if (type == R_AARCH64_ADR_PREL_LO21) return word | (bits & 3) << 29 | (bits >> 2 & 0x7ffff) << 5;
  if (type == R_AARCH64_LD_PREL_LO19) return word | (bits >> 2 & 0x7ffff) << 5;
  throw std::logic_error(fmt::format("the kernel '{}' has a relocation of the unknown type {}", kernel, type));
}

}  // namespace

Linked link_object(const Bytes& object, const std::string& entry) {
  const auto header = read_at<Elf64_Ehdr>(object, 0);
  const auto sections = read_table<Elf64_Shdr>(object, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  const auto is_loaded = [](const Elf64_Shdr& s) { return s.sh_type == SHT_PROGBITS && (s.sh_flags & SHF_ALLOC) != 0; };

  Linked linked;
  std::vector<std::uint64_t> starts;
  std::vector<Elf64_Sym> symbols;
  const char* names = nullptr;
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type == SHT_SYMTAB) {
      symbols = read_table<Elf64_Sym>(object, section.sh_offset, section.sh_size);
      names = reinterpret_cast<const char*>(object.data() + sections[section.sh_link].sh_offset);
    }
    starts.push_back(
        is_loaded(section)
            ? runtime::append_code(linked.code, read_table<std::byte>(object, section.sh_offset, section.sh_size))
            : 0);
  }
  const auto place_of = [&](const Elf64_Sym& symbol) {
    if (symbol.st_shndx < sections.size() && is_loaded(sections[symbol.st_shndx]))
      return starts[symbol.st_shndx] + symbol.st_value;
    throw std::logic_error(fmt::format("the kernel '{}' needs the symbol '{}'", entry, names + symbol.st_name));
  };

  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_RELA || !is_loaded(sections[section.sh_info])) continue;
    for (const Elf64_Rela& relocation : read_table<Elf64_Rela>(object, section.sh_offset, section.sh_size)) {
      const std::uint64_t place = starts[section.sh_info] + relocation.r_offset;
      const auto distance = static_cast<std::int64_t>(place_of(symbols[ELF64_R_SYM(relocation.r_info)]) - place);
      const std::uint32_t word = relocated(read_at<std::uint32_t>(linked.code, place), ELF64_R_TYPE(relocation.r_info),
                                           distance + relocation.r_addend, entry);
      std::memcpy(linked.code.data() + place, &word, sizeof word);
    }
  }
  for (const Elf64_Sym& symbol : symbols) {
    if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && entry == names + symbol.st_name) linked.entry = place_of(symbol);
  }
  return linked;
}

}  // namespace weft::codegen
