#pragma once

// Text for people. Results go to stdout; notes and errors to stderr.

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::tools {

/// Throws the error that gives exit status 2.
[[noreturn]] void reject(const std::string& message);
void note(const std::string& text);

/// With control characters but for line ends spelled out, since a name from a model may hold any.
std::string printable(std::string_view text);
/// Printable, on one line, and without its middle if it is wider than that.
std::string shortened(std::string_view text, std::size_t width = std::string::npos);
/// With only letters, digits and underscores, for the name of a file.
std::string file_name(std::string_view text);

inline constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

std::string read_text(const std::string& path);
/// The same for a file of the user's. Refuses what commonly stands in for one, such as a Git LFS pointer.
std::string read_input(const std::string& path);
void write_text(const std::string& path, std::string_view text);

/// "7.61 us", "1.25 ms"; "-" for 0.
std::string time_text(double microseconds);
/// "1.14 G", followed by the unit.
std::string scaled_text(double value, std::string_view unit);
/// Billions in a second; "-" if the time is 0.
std::string rate_text(double amount, double microseconds);
/// "1 kernel", "2 kernels".
std::string counted(std::int64_t count, std::string_view noun);

using Row = std::vector<std::string>;
/// One line for each row. `alignment` has an 'l' or an 'r' for each column.
std::string table_text(const std::vector<Row>& rows, std::string_view alignment);

}  // namespace weft::tools
