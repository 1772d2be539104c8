#pragma once

#include <exception>
#include <source_location>
#include <string>
#include <vector>

namespace weft {

/// Where in the user's code something was written. Leave such parameters to their default.
using Location = std::source_location;

/// Why Weft refused a definition, a schedule or an input. docs/errors.md lists the codes.
struct Diagnostic {
  std::string code;     ///< Stable name of the kind of fault, such as "unbound-stage".
  std::string message;  ///< One sentence, in the user's own names.
  std::string file;     ///< The user's source file, or empty if there is none.
  int line = 0;
  std::vector<std::string> notes;
  std::vector<std::string> fixes;  ///< Lines of C++. Each was tried, and makes the schedule compile.

  /// The text that a compiler would print.
  std::string str() const;
};

/// The exception that Weft's C++ API throws.
class Error : public std::exception {
 public:
  explicit Error(Diagnostic diagnostic);

  const Diagnostic& diagnostic() const { return diagnostic_; }
  const char* what() const noexcept override { return text_.c_str(); }

 private:
  Diagnostic diagnostic_;
  std::string text_;
};

}  // namespace weft
