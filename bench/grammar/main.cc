// Prints the figures of docs/grammars.md as JSON.

#include <iostream>

#include "bench/grammar/benchmarks.h"

int main(int argc, char** argv) {
  using namespace outrider;
  try {
    std::vector<std::string> arguments(argv + 1, argv + argc);
    const bool has_folder = arguments.size() == 2 || arguments.size() == 3;
    arguments.resize(3);
    require(has_folder && (arguments[0] == "step" || arguments[0] == "forced"),
            "usage: grammar_bench step SHAPE_FOLDER [TOKENIZER_JSON]\n"
            "       grammar_bench forced MODEL_FOLDER [DRAFT_FOLDER]");
    const Figures figures = arguments[0] == "step" ? time_steps(arguments[1], arguments[2])
                                                   : count_forced_text(arguments[1], arguments[2]);
    const char* separator = "{";
    for (const auto& [name, value] : figures) {
      std::cout << std::exchange(separator, ",\n ") << '"' << name << "\": " << value;
    }
    std::cout << "}\n";
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
