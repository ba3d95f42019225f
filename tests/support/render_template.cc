// Renders Jinja for the tests that compare the engine with jinja2. Each line of input is an object with a
// "source" and "variables", and each line of output has the "text" or the "error".
#include <iostream>

#include "trainer/chat/jinja/from_json.h"
#include "trainer/chat/jinja/template.h"

int main() {
  namespace jinja = trainer::jinja;
  for (std::string line; std::getline(std::cin, line);) {
    const trainer::Json request = trainer::Json::parse(line);
    trainer::Json reply;
    try {
      jinja::Budget budget;
      jinja::Variables variables;
      for (const auto& variable : request.at("variables").items())
        variables.emplace_back(variable.key(), jinja::from_json(variable.value(), 1, budget));
      reply["text"] =
          jinja::Template(request.at("source").get<std::string>()).render(variables, budget).bytes;
    } catch (const trainer::InputError& error) {
      reply["error"] = error.what();
    }
    std::cout << trainer::to_compact_text(reply) << '\n';
  }
}
