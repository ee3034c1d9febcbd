#include "server/commands/command_line.h"

#include <CLI/CLI.hpp>

#include "core/address.h"
#include "core/error.h"
#include "server/access/api_key.h"
#include "server/commands/bench/prompts.h"
#include "server/config/config.h"
#include "server/config/launch_line.h"
#include "server/config/suggest.h"
#include "server/config/vllm_flags.h"
#include "server/text/utf8.h"

namespace outrider {
namespace {

constexpr auto kServeSummary = "Run the server";
constexpr auto kCheckSummary = "Validate a config and its models, without a GPU";
constexpr int kDefaultMaxTokens = 256;
constexpr int kMaxBenchCount = 1000000;

template <class Message, class T>
void add_field_flag(CLI::App& command, const std::string& flag, Message* message,
                    void (Message::*set)(T), const std::string& help) {
  command.add_option_function<T>(
      flag, [=](const T& value) { (message->*set)(value); }, help);
}

// Each use of the flag takes one value, so that it cannot swallow the prompt.
template <class T>
CLI::Option* add_list_flag(CLI::App& command, const std::string& flag,
                           const std::function<void(const T&)>& add, const std::string& help) {
  const auto add_all = [add](const std::vector<T>& values) {
    for (const T& value : values) add(value);
  };
  return command.add_option_function<std::vector<T>>(flag, add_all, help + "; may be repeated")
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

// Protobuf cannot carry anything else in a string.
std::string checked_utf8(const std::string& text, std::string_view what) {
  require_utf8(text, what);
  return text;
}

void add_sampling_flags(CLI::App& command, v1::Sampling* sampling) {
  const auto add = [&](const char* flag, auto set, const char* help) {
    add_field_flag(command, flag, sampling, set, help);
  };
  using v1::Sampling;
  add("--temperature", &Sampling::set_temperature, "0 is greedy");
  add("--top-k", &Sampling::set_top_k, "Keep this many of the most likely tokens");
  add("--top-p", &Sampling::set_top_p, "Keep the most likely tokens up to this probability");
  add("--min-p", &Sampling::set_min_p, "Drop tokens below this fraction of the most likely");
  add("--seed", &Sampling::set_seed, "Makes a sampled reply repeatable");
  add("--repetition-penalty", &Sampling::set_repetition_penalty, "1 is neutral");
  add("--presence-penalty", &Sampling::set_presence_penalty, "0 is neutral");
  add("--frequency-penalty", &Sampling::set_frequency_penalty, "0 is neutral");
  const auto add_bias = [sampling](const std::string& entry) {
    std::istringstream parts(entry);
    int token = 0;
    float bias = 0;
    require(parts >> token && parts.get() == '=' && parts >> bias && parts.eof(),
            "--logit-bias takes ID=BIAS, not \"", entry, '"');
    (*sampling->mutable_logit_bias())[token] = bias;
  };
  add_list_flag<std::string>(command, "--logit-bias", add_bias, "Add to a token's logit")
      ->type_name("ID=BIAS");
}

void add_stopping_flags(CLI::App& command, v1::Stopping* stopping) {
  stopping->set_max_tokens(kDefaultMaxTokens);
  add_field_flag(command, "--max-tokens", stopping, &v1::Stopping::set_max_tokens,
                 concat("The longest reply [", kDefaultMaxTokens, ']'));
  add_field_flag(command, "--min-tokens", stopping, &v1::Stopping::set_min_tokens,
                 "The shortest reply");
  add_list_flag<std::string>(
      command, "--stop",
      [=](const std::string& stop) { stopping->add_stop(checked_utf8(stop, "--stop")); },
      "A string that ends the reply");
  add_list_flag<int>(
      command, "--stop-token-ids", [=](int id) { stopping->add_stop_token_ids(id); },
      "Tokens that end the reply")
      ->delimiter(',');
  command.add_flag_callback(
      "--ignore-eos", [=] { stopping->set_ignore_eos(true); }, "Go on past end-of-sequence tokens");
}

void add_request_flags(CLI::App& command, v1::GenerateRequest& request) {
  const auto set_prompt = [&request](const std::string& text) {
    request.set_prompt(checked_utf8(text, "the prompt"));
  };
  command
      .add_option_function<std::string>("PROMPT", set_prompt, "Raw text, unless --chat is given")
      ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
  // After PROMPT, since CLI11 runs the callbacks in the order of definition.
  command.add_flag_callback(
      "--chat", [&request] { make_chat(request); },
      "Send PROMPT as a user's message, through the model's chat template");
  add_sampling_flags(command, request.mutable_sampling());
  add_stopping_flags(command, request.mutable_stopping());
  add_field_flag(command, "--max-draft-tokens", request.mutable_speculation(),
                 &v1::Speculation::set_max_draft_tokens, "0 turns speculation off");
}

void add_bench_flags(CLI::App& command, BenchOptions& options, v1::GenerateRequest& request) {
  const auto add_count = [&](const char* flag, auto& value, int least, const std::string& help) {
    return command.add_option(flag, value, help)
        ->check(CLI::Range(least, kMaxBenchCount).description(""));
  };
  const auto add_counts = [&](const char* flag, auto& values, int least, const char* help) {
    return add_count(flag, values, least, help)->delimiter(',')->take_all()->type_name("INT,");
  };
  CLI::Option* url =
      command.add_option("--url", options.url, "Or else an OpenAI-compatible server's base URL")
          ->excludes("--address", "--tls", "--tls-server-name");
  command.add_option("--model", options.model, "Its model [the first that it lists]")->needs(url);
  add_count("--vocab-size", options.vocab_size, 1,
            concat("Its random ids stay below this [", options.vocab_size, ']'))
      ->needs(url);
  CLI::Option* file =
      command.add_option("--prompts", options.prompts_file, "One prompt on each line, or JSON");
  add_count("--prompt-tokens", options.prompt_tokens, 1,
            concat("Or else this many random token ids [", options.prompt_tokens, ']'))
      ->excludes(file->type_name("FILE"));
  add_counts("--concurrency", options.concurrencies, 1, "Requests open at once [1,8]");
  command
      .add_option("--request-rate", options.request_rates, "Requests each second, at random times")
      ->check(CLI::Range(1e-3, 1e5).description(""))
      ->delimiter(',')
      ->take_all()
      ->type_name("FLOAT,");
  add_counts("--max-draft-tokens", options.draft_lengths, 0, "Draft lengths [0 and the server's]")
      ->excludes(url);
  command.add_flag("--chat", options.chat, "Send each text as a user's message")->needs(file);
  command.add_flag("--keep-cache", options.keep_cache,
                   "Send no cache_salt, so that a run may find earlier runs' prompts cached");
  add_count("--requests", options.requests, 1,
            concat("In each run, if more than its concurrency [the file's prompts, or ",
                   kDefaultRandomRequests, ']'));
  add_count("--warmup-tokens", options.warmup_tokens, 0,
            concat("Of the untimed replies before each run [", options.warmup_tokens, ']'));
  command.add_option("--json", options.json_file, "Also write the figures here")->type_name("FILE");
  add_sampling_flags(command, request.mutable_sampling());
  add_stopping_flags(command, request.mutable_stopping());
}

void add_endpoint_flags(CLI::App& command, Endpoint& endpoint) {
  command
      .add_option("--address", endpoint.address,
                  concat("The server's gRPC port [", endpoint.address, ']'))
      ->type_name("HOST:PORT");
  command.add_option("--api-key", endpoint.api_key, concat("Its key [$", kApiKeyVariable, ']'));
  command.add_flag("--tls", endpoint.tls, "Use TLS, and verify the server's certificate");
  command.add_option("--tls-ca", endpoint.tls_ca, "Use TLS, trusting these PEM certificates")
      ->type_name("FILE");
  command.add_option("--tls-server-name", endpoint.tls_server_name,
                     "Use TLS, expecting this name in the certificate");
}

void add_commands(CLI::App& app, CommandLine& line) {
  const auto add = [&](const char* name, Command command, const char* help) -> CLI::App& {
    return *app.add_subcommand(name, help)->callback([&line, command] { line.command = command; });
  };
  // These two are here for the list of commands alone.
  add("serve", Command::kServe, kServeSummary);
  add("check", Command::kCheck, kCheckSummary);
  CLI::App& generate = add("generate", Command::kGenerate, "Stream a reply from a server");
  CLI::App& health = add("health", Command::kHealth, "Exit with 0 if a server is ready");
  CLI::App& bench = add("bench", Command::kBench, "Load-test a server, speculation off and on");
  line.endpoint.address = address_of(kDefaultHost, kDefaultGrpcPort);
  for (CLI::App* client : {&generate, &health, &bench}) add_endpoint_flags(*client, line.endpoint);
  add_request_flags(generate, line.request);
  add_bench_flags(bench, line.bench, line.request);
}

bool has_secret_flag(const CLI::App& app) {
  const CLI::Option* option = app.get_option_no_throw("--api-key");
  return option != nullptr && !option->empty();
}

// An unknown flag's value stays out of the message, since it may be a secret.
void refuse_leftovers(const CLI::App& app) {
  for (const std::string& word : app.remaining()) {
    if (word == "--") continue;
    std::vector<std::string> names;
    if (word.starts_with('-')) {
      for (const CLI::Option* option : app.get_options()) names.push_back(option->get_name());
      const std::string flag = word.substr(0, word.find('='));
      fail(ErrorCode::kInvalidArgument, "unknown flag ", flag, suggestion(flag, names));
    }
    for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
    require(!has_secret_flag(app), "unexpected argument; a key is one word, see outrider ",
            app.get_name(), " --help");
    require(!names.empty(), "unexpected argument \"", word, "\"; see outrider ", app.get_name(),
            " --help");
    fail(ErrorCode::kInvalidArgument, "unknown command \"", word, '"', suggestion(word, names));
  }
}

CommandLine parse_server_command(Command command, std::vector<std::string> words) {
  const bool is_check = command == Command::kCheck;
  const auto asks_for_help = [](const std::string& word) {
    return word == "-h" || word == "--help" || word.starts_with("--help=");
  };
  if (std::ranges::any_of(words, asks_for_help)) {
    return {.text = concat(is_check ? kCheckSummary : kServeSummary, "\nUsage: outrider ",
                           is_check ? "check [--config-only]" : "serve", " [MODEL] [FLAGS]\n\n",
                           describe_launch_flags())};
  }
  const bool config_only = is_check && std::erase(words, "--config-only") > 0;
  return {.command = command, .settings = read_launch_line(words), .config_only = config_only};
}

// `outrider help COMMAND` is `outrider COMMAND --help`.
CommandLine parse_help_command(std::vector<std::string> words) {
  if (words == std::vector<std::string>{"vllm"}) return {.text = describe_vllm_flags()};
  words.emplace_back("--help");
  return parse_command_line(words);
}

}  // namespace

CommandLine parse_command_line(const std::vector<std::string>& arguments) {
  if (!arguments.empty()) {
    const std::vector rest(arguments.begin() + 1, arguments.end());
    if (arguments[0] == "serve") return parse_server_command(Command::kServe, rest);
    if (arguments[0] == "check") return parse_server_command(Command::kCheck, rest);
    if (arguments[0] == "help") return parse_help_command(rest);
  }
  CommandLine line;
  CLI::App app("A server for speculative decoding.", "outrider");
  app.set_version_flag("--version", "outrider " OUTRIDER_VERSION);
  app.footer("`outrider help COMMAND` lists a command's flags, and `outrider help vllm` vLLM's.");
  app.allow_extras()->require_subcommand(0, 1);
  app.option_defaults()->take_last();
  add_commands(app, line);
  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::CallForVersion& version) {
    return {.text = concat(version.what(), '\n')};
  } catch (const CLI::CallForHelp&) {
    return {.text = app.help()};
  } catch (const CLI::ParseError& error) {
    fail(ErrorCode::kInvalidArgument, error.what());
  }
  refuse_leftovers(app);
  for (const CLI::App* command : app.get_subcommands()) refuse_leftovers(*command);
  require(line.command != Command::kPrint, "a command is needed\n", app.help());
  require(
      line.command != Command::kGenerate || line.request.has_prompt() || line.request.has_chat(),
      "generate needs a PROMPT");
  return line;
}

}  // namespace outrider
