// Writes a shell's completion script from the commands' own declarations and the config keys.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "trainer/cli/command.h"
#include "trainer/config/config.h"
#include "trainer/config/keys.h"
#include "trainer/metrics/console.h"

namespace trainer {
namespace {

// Where nothing else matches, the shell offers file names.
constexpr std::string_view kBash = R"(_trainer() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} options='' keys='' command=${{COMP_WORDS[1]}}
  COMPREPLY=()
  if ((COMP_CWORD == 1)); then
    COMPREPLY=($(compgen -W '{commands} --help --version' -- "$word"))
    return
  fi
  case $command in
{cases}  esac
  if [[ $word == -* ]]; then
    COMPREPLY=($(compgen -W "$options" -- "$word"))
  elif [[ -n $keys && $COMP_CWORD -ge $keys && $word != = && ${{COMP_WORDS[COMP_CWORD - 1]}} != = ]]; then
    COMPREPLY=($(compgen -S = -W '{keys}' -- "$word"))
    ((${{#COMPREPLY[@]}} == 0)) || compopt -o nospace 2>/dev/null
  fi
}}
complete -o default -F _trainer trainer
)";

bool is_flag(const Option& option) { return option.name.starts_with("--"); }

bool takes_overrides(const Usage& usage) {
  return std::ranges::count(usage.options, "OVERRIDES", &Option::name) > 0;
}

std::string bash_script(const std::vector<Usage>& usages) {
  std::string commands;
  std::string cases;
  const auto add_case = [&](const std::string& pattern, const Usage& usage, int first_override) {
    std::string options = "--help";
    for (const Option& option : usage.options) options += is_flag(option) ? " " + option.name : "";
    cases += fmt::format("    {}) options='{}'{} ;;\n", pattern, options,
                         takes_overrides(usage) ? fmt::format(" keys={}", first_override) : "");
  };
  for (const Usage& usage : usages) {
    commands += " " + usage.name;
    add_case(usage.name, usage, 3);
  }
  add_case("*", *std::ranges::find(usages, "train", &Usage::name), 2);
  std::string keys;
  for (const Key& key : keys_of(Config{})) keys += " " + key.name;
  return fmt::format(kBash, fmt::arg("commands", commands.substr(1)), fmt::arg("cases", cases),
                     fmt::arg("keys", keys.substr(1)));
}

std::string fish_word(const std::string& text) {
  std::string word = "'";
  for (const char letter : text)
    word += letter == '\'' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
  return word + "'";
}

std::string fish_script(const std::vector<Usage>& usages) {
  std::string script;
  std::string with_overrides;
  for (const Usage& usage : usages) {
    script += fmt::format("complete -c trainer -n __fish_use_subcommand -a {} -d {}\n", usage.name,
                          fish_word(usage.summary));
    if (takes_overrides(usage)) with_overrides += " " + usage.name;
    for (const Option& option : usage.options) {
      if (!is_flag(option)) continue;
      script += fmt::format("complete -c trainer -n '__fish_seen_subcommand_from {}' -l {}{} -d {}\n",
                            usage.name, option.name.substr(2),
                            option.values == Option::Values::kNone ? "" : " -r", fish_word(option.help));
    }
  }
  for (const Key& key : keys_of(Config{})) {
    script += fmt::format("complete -c trainer -n '__fish_seen_subcommand_from{}' -a {}= -d {}\n",
                          with_overrides, key.name, fish_word(key.help));
  }
  return script;
}

struct CompletionCommand final : Command {
  std::string shell;

  Usage usage() override {
    Usage usage{"completion", "Print a script that completes commands, options and config keys.",
                "bash > ~/.local/share/bash-completion/completions/trainer"};
    usage.value("SHELL", shell, types::one_of({"bash", "zsh", "fish"}), "bash, zsh or fish").required = true;
    return usage;
  }

  int run(const Arguments& /*arguments*/) override {
    const std::vector<std::unique_ptr<Command>> commands = all_commands();
    std::vector<Usage> usages;
    usages.reserve(commands.size());
    for (const auto& command : commands) usages.push_back(command->usage());
    if (shell == "zsh")
      say("(( $+functions[compdef] )) || { autoload -U compinit && compinit }\nautoload -U bashcompinit && "
          "bashcompinit");
    print_result(shell == "fish" ? fish_script(usages) : bash_script(usages));
    return 0;
  }
};

}  // namespace

std::unique_ptr<Command> completion_command() { return std::make_unique<CompletionCommand>(); }

}  // namespace trainer
