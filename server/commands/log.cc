#include "server/commands/log.h"

#include <grpc/support/log.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "server/commands/terminal.h"

namespace outrider {
namespace {

// How a server tells its ranks.
constexpr const char* kLevelVariable = "OUTRIDER_RANK_LOG_LEVEL";
constexpr const char* kJsonVariable = "OUTRIDER_RANK_LOG_JSON";

class PrintableMessage final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& message, const std::tm& /*time*/,
              spdlog::memory_buf_t& line) override {
    const std::string text = printable({message.payload.data(), message.payload.size()});
    line.append(text.data(), text.data() + text.size());
  }

  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<PrintableMessage>();
  }
};

class JsonMessage final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& message, const std::tm& /*time*/,
              spdlog::memory_buf_t& line) override {
    const nlohmann::json value = std::string(message.payload.data(), message.payload.size());
    const std::string text =
        value.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
    line.append(text.data(), text.data() + text.size());
  }

  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<JsonMessage>();
  }
};

void follow_log_variables() {
  const bool is_json = std::getenv(kJsonVariable) != nullptr;
  auto formatter = std::make_unique<spdlog::pattern_formatter>(
      is_json ? spdlog::pattern_time_type::utc : spdlog::pattern_time_type::local);
  if (is_json) {
    formatter->add_flag<JsonMessage>('*').set_pattern(
        R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","pid":%P,"message":%*})");
  } else {
    formatter->add_flag<PrintableMessage>('*').set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$ %*");
  }
  spdlog::set_formatter(std::move(formatter));
  if (const char* level = std::getenv(kLevelVariable)) {
    spdlog::set_level(spdlog::level::from_str(level));
  }
}

void log_for_grpc(gpr_log_func_args* entry) {
  const bool is_error = entry->severity == GPR_LOG_SEVERITY_ERROR;
  spdlog::log(is_error ? spdlog::level::warn : spdlog::level::info, "gRPC: {}", entry->message);
}

}  // namespace

void start_log() {
  spdlog::set_default_logger(spdlog::stderr_color_mt("outrider"));
  follow_log_variables();
}

void configure_log(LogLevel level, LogFormat format) {
  setenv(kLevelVariable, name_of(level).c_str(), 1);
  format == LogFormat::kJson ? setenv(kJsonVariable, "1", 1) : unsetenv(kJsonVariable);
  follow_log_variables();
  // gRPC's threads may outlive main(), and spdlog with it.
  gpr_set_log_function(log_for_grpc);
  std::atexit([] { gpr_set_log_function([](gpr_log_func_args* /*entry*/) {}); });
}

}  // namespace outrider
