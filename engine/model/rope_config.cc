#include "engine/model/rope_config.h"

#include <cmath>

#include "engine/checkpoint/config_field.h"

namespace outrider {
namespace {

double read_positive(const ConfigField& field, std::optional<double> fallback = {}) {
  const double value = field.number(fallback);
  field.check(value > 0, "expected a positive number");
  return value;
}

double read_factor(const ConfigField& scaling, std::optional<double> fallback = {}) {
  const double factor = scaling["factor"].number(fallback);
  scaling["factor"].check(factor >= 1, "expected at least 1");
  return factor;
}

// Transformers prefers the one at the top.
int read_original_positions(const ConfigField& root, const ConfigField& scaling, int fallback) {
  const std::string key = "original_max_position_embeddings";
  return (root[key].given() ? root : scaling)[key].integer(1, kMaxModelPositions, fallback);
}

void read_llama3_scaling(const ConfigField& scaling, RopeConfig& rope) {
  rope.type = RopeConfig::Type::kLlama3;
  rope.factor = read_factor(scaling);
  rope.slow_turns = read_positive(scaling["low_freq_factor"]);
  rope.fast_turns = scaling["high_freq_factor"].number();
  scaling["high_freq_factor"].check(rope.fast_turns > rope.slow_turns,
                                    "expected more than low_freq_factor");
}

// The YaRN paper's 0.1 ln(factor) + 1, or DeepSeek's ratio of two such terms.
double default_attention_factor(const ConfigField& scaling, double factor) {
  const auto term = [&](double weight) { return 0.1 * weight * std::log(factor) + 1; };
  const ConfigField above = scaling["mscale"];
  const ConfigField below = scaling["mscale_all_dim"];
  if (above.number(0) == 0 || below.number(0) == 0) return term(1);
  return term(read_positive(above)) / term(read_positive(below));
}

void read_yarn_scaling(const ConfigField& scaling, int max_positions, RopeConfig& rope) {
  rope.type = RopeConfig::Type::kYarn;
  const double stretch = static_cast<double>(max_positions) / rope.original_max_positions;
  rope.factor = scaling["factor"].absent() ? read_factor(scaling) : read_factor(scaling, stretch);
  rope.slow_turns = read_positive(scaling["beta_slow"], 1);
  rope.fast_turns = scaling["beta_fast"].number(32);
  scaling["beta_fast"].check(rope.fast_turns >= rope.slow_turns, "expected at least beta_slow");
  rope.truncate = scaling["truncate"].flag(true);
  rope.attention_factor =
      read_positive(scaling["attention_factor"], default_attention_factor(scaling, rope.factor));
}

}  // namespace

// Transformers 4 writes rope_theta and rope_scaling; Transformers 5 puts both in rope_parameters.
RopeConfig read_rope_config(const ConfigField& root, int max_positions, double default_theta,
                            double default_share) {
  const ConfigField parameters = root["rope_parameters"];
  const ConfigField scaling =
      root["rope_scaling"].has_content() ? root["rope_scaling"] : parameters;
  scaling["full_attention"].check(!scaling["full_attention"].given(),
                                  "RoPE parameters by layer type are not supported");
  RopeConfig rope{.theta = default_theta,
                  .rotated_share = default_share,
                  .original_max_positions = read_original_positions(root, scaling, max_positions)};
  // The last that has a theta decides.
  for (const ConfigField& place : {parameters, root, scaling}) {
    rope.theta = place["rope_theta"].number(rope.theta);
    place["rope_theta"].check(rope.theta > 1, "expected more than 1");
    const ConfigField fraction = place["partial_rotary_factor"];
    rope.rotated_share = read_positive(fraction, rope.rotated_share);
    fraction.check(rope.rotated_share == 1 || default_share < 1,
                   "rotating only part of a head is not supported");
    fraction.check(rope.rotated_share <= 1, "expected at most 1");
  }
  const bool old_spelling = scaling["type"].given() && !scaling["rope_type"].given();
  const ConfigField type = scaling[old_spelling ? "type" : "rope_type"];
  type.check(type.given() || !scaling["factor"].given(), "a factor needs a type");
  if (type.text() == "llama3") {
    read_llama3_scaling(scaling, rope);
  } else if (type.text() == "yarn") {
    read_yarn_scaling(scaling, max_positions, rope);
  } else if (type.text() == "linear") {
    rope.type = RopeConfig::Type::kLinear;
    rope.factor = read_factor(scaling);
  } else {
    type.check(type.text("default") == "default",
               "the supported types are default, linear, llama3 and yarn");
  }
  return rope;
}

RopeConfig read_layer_rope_config(const ConfigField& parameters) {
  RopeConfig rope{.theta = parameters["rope_theta"].number()};
  parameters["rope_theta"].check(rope.theta > 1, "expected more than 1");
  const ConfigField type = parameters["rope_type"];
  const ConfigField fraction = parameters["partial_rotary_factor"];
  rope.rotated_share = read_positive(fraction, 1);
  if (type.text() == "proportional") {
    rope.type = RopeConfig::Type::kProportional;
    rope.factor = read_factor(parameters, 1);
    fraction.check(rope.rotated_share <= 1, "expected at most 1");
  } else {
    type.check(type.text("default") == "default",
               "the supported types are default and proportional");
    fraction.check(rope.rotated_share == 1, "only proportional RoPE can rotate part of a head");
  }
  return rope;
}

}  // namespace outrider
