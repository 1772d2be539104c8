#include "tools/terminal.h"

#include <algorithm>
#include <cctype>
#include <cstdio>

#include "models/user_file.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "tools/commands.h"
#include "weft/diagnostic.h"

namespace weft::tools {
namespace {

constexpr std::size_t widest_cell = 56;

bool continues_character(char c) { return (static_cast<unsigned char>(c) & 0xc0) == 0x80; }
std::size_t width_of(std::string_view text) { return text.size() - std::ranges::count_if(text, continues_character); }

std::string three_figures(double value) { return fmt::format("{:.{}f}", value, value < 10 ? 2 : value < 100 ? 1 : 0); }

}  // namespace

int exit_status_of(const char* program, const std::function<int()>& command) {
  const auto report = [&](std::string_view message, int status) {
    fmt::print(stderr, "{}: error: {}\n", program, printable(message));
    return status;
  };
  try {
    const int status = command();
    return std::fflush(stdout) == 0 && !std::ferror(stdout) ? status : report("cannot write to stdout", bad_input);
  } catch (const Error& error) {
    const std::string text = printable(error.what());
    fmt::print(stderr, "{}: {}{}", program, text, text.ends_with('\n') ? "" : "\n");
    return error.diagnostic().code == "device" ? device_failed : bad_input;
  } catch (const runtime::Error& error) {
    return report(error.what(), error.is_device_failure() ? device_failed : bad_input);
  } catch (const std::bad_alloc&) {
    return report("out of memory on the host", bad_input);
  } catch (const std::exception& error) {
    return report(error.what(), bad_input);
  }
}

void reject(const std::string& message) { throw runtime::Error(WEFT_INVALID_ARGUMENT, message); }

void note(const std::string& text) { fmt::print(stderr, "note: {}\n", printable(text)); }

std::string printable(std::string_view text) {
  std::string result;
  for (const unsigned char c : text) {
    result += c != '\n' && std::iscntrl(c) ? fmt::format("\\x{:02x}", c) : std::string(1, static_cast<char>(c));
  }
  return result;
}

std::string shortened(std::string_view text, std::size_t width) {
  std::string line = printable(text);
  std::ranges::replace(line, '\n', ' ');
  if (width_of(line) <= width) return line;
  std::size_t head = (width - 3) / 3, tail = line.size() - (width - 3 - head);
  while (head > 0 && continues_character(line[head])) --head;
  while (tail < line.size() && continues_character(line[tail])) ++tail;
  return line.substr(0, head) + "..." + line.substr(tail);
}

std::string file_name(std::string_view text) {
  std::string name(text.substr(0, 120));
  std::ranges::replace_if(name, [](unsigned char c) { return !std::isalnum(c); }, '_');
  return name;
}

std::string read_text(const std::string& path) {
  const runtime::Bytes bytes = runtime::read_file(path);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::string read_input(const std::string& path) {
  std::string contents = read_text(path);
  const std::string_view kind = models::mistaken_kind(contents);
  if (!kind.empty()) reject(fmt::format("cannot use '{}': {}", path, kind));
  return contents;
}

void write_text(const std::string& path, std::string_view text) {
  runtime::replace_file(path, std::as_bytes(std::span(text)));
}

std::string time_text(double microseconds) {
  if (microseconds <= 0) return "-";
  if (microseconds < 1e4) return three_figures(microseconds) + " us";
  return microseconds < 1e7 ? three_figures(microseconds / 1e3) + " ms" : three_figures(microseconds / 1e6) + " s";
}

std::string scaled_text(double value, std::string_view unit) {
  if (value < 1000) return fmt::format("{:.0f} {}", value, unit);
  const char* prefix = "kMGTP";
  for (value /= 1000; value >= 1000 && prefix[1]; value /= 1000) ++prefix;
  return fmt::format("{} {}{}", three_figures(value), *prefix, unit);
}

std::string rate_text(double amount, double microseconds) {
  return microseconds > 0 ? three_figures(amount / microseconds / 1000) : "-";
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with("ch") ? "es" : "s");
}

std::string table_text(const std::vector<Row>& rows, std::string_view alignment) {
  std::vector<std::size_t> widths(alignment.size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], width_of(shortened(row[i], widest_cell)));
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string cell = shortened(row[i], widest_cell);
      const std::string padding(widths[i] - width_of(cell), ' ');
      line += (alignment[i] == 'l' ? cell + padding : padding + cell) + "  ";
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

}  // namespace weft::tools
