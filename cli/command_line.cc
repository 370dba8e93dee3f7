#include "cli/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>

namespace fuseline {
namespace {

void add_command(CLI::App& app, const CommandSyntax& syntax, CommandLine& line) {
  CLI::App& command = *app.add_subcommand(syntax.name, syntax.help);
  command.footer(syntax.footer);
  if (!syntax.operand.empty()) {
    command.add_option(syntax.operand, syntax.operand_help)->expected(0, -1)->allow_extra_args()->take_all();
  }
  for (const FlagSyntax& flag : syntax.flags) {
    const std::string names = (flag.letter != 0 ? std::string{'-', flag.letter, ','} : "") + "--" + flag.name;
    CLI::Option* option = nullptr;
    if (!flag.type.empty()) {
      option = command.add_option(names)->type_name(flag.type);
    } else if (syntax.operand.empty()) {
      option = command.add_option(names)->expected(0, 1);  // No operand can be mistaken for its value.
    } else {
      option = command.add_flag(names);
    }
    option->description(flag.help)->take_all();
  }
  command.callback([&command, &syntax, &line] {
    line.command = syntax.name;
    if (!syntax.operand.empty()) line.operands = command.get_option(syntax.operand)->results();
    for (const FlagSyntax& flag : syntax.flags) {
      for (const std::string& value : command.get_option("--" + flag.name)->results()) {
        std::string& kept = line.flags[flag.name];
        kept = flag.list && !kept.empty() ? kept + ',' + value : value;
        if (flag.type.empty() && value.empty()) kept = "true";
      }
    }
  });
}

// "--grpc_port" as "--grpc-port", since the config file takes both.
std::string respelled(std::string word) {
  if (word.starts_with("--")) std::replace(word.begin(), std::ranges::find(word, '='), '_', '-');
  return word;
}

bool is_flag_of_a_command(const CLI::App& app, const std::string& word) {
  return word.starts_with('-') && app.get_option_no_throw(word) == nullptr;
}

// The value of a misspelt flag may be a key, so if there is such a flag, only names are shown.
std::vector<std::string> without_values(const std::vector<std::string>& words) {
  std::vector<std::string> flags;
  for (const std::string& word : words) {
    if (word.starts_with('-')) flags.push_back(word.substr(0, word.find('=')));
  }
  return flags.empty() ? words : flags;
}

}  // namespace

std::variant<CommandLine, int> parse_command_line(int argc, const char* const* argv,
                                                  const ProgramSyntax& program) {
  CLI::App app("Fuseline serves transformer and vision models over gRPC and HTTP.", "fuseline");
  app.set_version_flag("-V,--version", "fuseline " + program.version);
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(38);
  CommandLine line;
  for (const CommandSyntax& command : program.commands) add_command(app, command, line);

  const auto* const end = argv + argc;
  const auto* const dashes = std::find(argv + 1, end, std::string_view("--"));  // Only operands follow it.
  std::vector<std::string> words;
  std::transform(argv + 1, dashes, std::back_inserter(words), respelled);
  if (!words.empty() && words.front() == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  } else if (words.empty() ? program.implied_alone : is_flag_of_a_command(app, words.front())) {
    words.insert(words.begin(), program.implied_command);
  }
  std::ranges::reverse(words);  // As CLI11 takes them.
  try {
    app.parse(words);
  } catch (const CLI::ExtrasError&) {
    app.exit(CLI::ExtrasError(without_values(app.remaining(/*recurse=*/true))));
    return kUsageError;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  if (dashes != end) line.operands.insert(line.operands.end(), dashes + 1, end);
  if (!line.command.empty()) return line;
  std::cerr << app.help();
  return kUsageError;
}

}  // namespace fuseline
