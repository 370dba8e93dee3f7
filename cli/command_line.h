// Splits the arguments by a description of the commands, and prints help. It gives no value a meaning.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

namespace fuseline {

// The exit status for a mistake in the flags, variables or config file.
inline constexpr int kUsageError = 2;

struct FlagSyntax {
  std::string name;  // Without its dashes.
  std::string type;  // For the help, in capitals. Empty for a switch, whose value is "true" unless given.
  std::string help;
  bool list = false;  // It may be given several times, and its values are then joined with commas.
  char letter = 0;    // For a short form, if it has one.
};

struct CommandSyntax {
  std::string name;
  std::string help;
  std::string operand;  // For the help; empty if the command takes none.
  std::string operand_help;
  std::vector<FlagSyntax> flags;
  std::string footer;
};

struct ProgramSyntax {
  std::string version;
  std::vector<CommandSyntax> commands;
  std::string implied_command;  // Meant by arguments that begin with a flag.
  bool implied_alone = false;   // And by no arguments at all.
};

struct CommandLine {
  std::string command;
  std::vector<std::string> operands;
  std::map<std::string, std::string> flags;  // Only those given; the last value of each but a list.
};

// Returns an exit status instead if it has printed the help, the version or a mistake.
std::variant<CommandLine, int> parse_command_line(int argc, const char* const* argv,
                                                  const ProgramSyntax& program);

}  // namespace fuseline
