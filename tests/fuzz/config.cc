// The first byte says what follows: 'y' a YAML file, 'j' a JSON file, and any other the words of a
// launch line, each ended by a zero byte.

#include "server/config/config.h"

#include "server/config/launch_line.h"
#include "server/config/yaml_file.h"
#include "tests/fuzz/memory_file.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/text.h"

namespace outrider {
namespace {

std::vector<Setting> read_words(std::string_view line) {
  std::vector<std::string> words;
  while (!line.empty()) {
    const auto [word, rest] = split_at_zero(line);
    require(!word.starts_with("--config"), "an input may not name a file to read");
    words.emplace_back(word);
    line = rest;
  }
  return read_launch_line(words);
}

std::vector<Setting> read_input(char kind, std::string_view text) {
  if (kind == 'y') return read_yaml_settings(MemoryFile(text).path());
  return kind == 'j' ? read_settings_file(MemoryFile(text).path()) : read_words(text);
}

}  // namespace

void fuzz(std::string_view input) {
  require(!input.empty(), "the kind is missing");
  const std::vector<Setting> settings = read_input(input.front(), input.substr(1));
  for (const Setting& setting : settings) {
    check_property(!setting.origin.empty(), "an error can name where a setting came from");
  }
  const Config config = make_config(settings);
  check_property(!config.model.empty() && !config.served_model_name.empty(),
                 "the model has a name");
  check_property(config.tls_cert.empty() == config.tls_key.empty(), "TLS is whole or absent");
}

}  // namespace outrider
