// dump_logits MODEL_FOLDER DEVICE DTYPE RANKS OUT_FILE ID,ID,...
// Writes the logits of every position as float32 [tokens, vocab_size], for comparison with
// Transformers. Each rank is a process; on a GPU they share it.

#include <algorithm>
#include <fstream>
#include <iostream>
#include <numeric>

#include "core/backend.h"
#include "core/cpu/thread_pool.h"
#include "distributed/rank_process.h"
#include "engine/model/batch_buffers.h"
#include "engine/model/decoder.h"

namespace outrider {
namespace {

constexpr size_t kArguments = 7;

struct Job {
  explicit Job(const std::vector<std::string>& arguments)
      : folder(arguments[1]),
        device(arguments[2] == "cuda" ? DeviceKind::kCuda : DeviceKind::kCpu),
        ranks(std::stoi(arguments[4])),
        out_file(arguments[5]) {
    for (const DType candidate : {DType::kFloat32, DType::kBFloat16, DType::kFloat16}) {
      if (name_of(candidate) == arguments[3]) dtype = candidate;
    }
    require(name_of(dtype) == arguments[3], "unknown dtype ", arguments[3]);
    std::istringstream ids(arguments[6]);
    for (std::string id; std::getline(ids, id, ',');) tokens.push_back(std::stoi(id));
  }

  std::string folder;
  DeviceKind device;
  DType dtype = DType::kFloat32;
  int ranks;
  std::string out_file;
  std::vector<TokenId> tokens;
};

void write_shard(const Job& job, Peers peers) {
  const int rows = static_cast<int>(job.tokens.size());
  const ModelConfig config = read_model_config(job.folder);
  const auto device =
      make_device({.kind = job.device, .cpu_threads = std::max(1, available_cores() / job.ranks)});
  const auto communicator =
      make_communicator(*device, std::move(peers), size_of(job.dtype) * rows * config.hidden_size);
  const auto ops = make_ops(*device);
  Decoder decoder({*device, *communicator, *ops},
                  {{job.folder, false, job.dtype}, config, config.vocab_size, rows, rows, rows});

  std::vector<int32_t> page_numbers(ceil_div(rows, kPageTokens));
  std::iota(page_numbers.rbegin(), page_numbers.rend(), 0);
  const Buffer<int32_t> pages(*device, page_numbers);
  const Buffer<TokenId> tokens(*device, job.tokens);
  decoder.allocate_kv(static_cast<int>(pages.size()),
                      {pages.data(), static_cast<int>(pages.size())});
  BatchBuffers batch(*device, rows);
  const Chunk whole{0, {0, rows}};
  decoder.forward(batch.append(batch.uniform(0, 0), {&whole, 1}, {.tokens = tokens.data()}));
  const int width = decoder.shard().vocab_width;
  const Buffer<float> logits(*device, static_cast<size_t>(ops->padded_rows(rows)) * width);
  decoder.logits({logits.data(), DType::kFloat32, rows, width});

  const std::vector<float> values = logits.download();
  const Range vocab = decoder.shard().vocab;
  std::fstream file(job.out_file, std::ios::in | std::ios::out | std::ios::binary);
  for (int64_t row = 0; row < rows; ++row) {
    file.seekp((row * config.vocab_size + vocab.begin) * int64_t{sizeof(float)});
    file.write(reinterpret_cast<const char*>(values.data() + row * width),
               vocab.size() * int64_t{sizeof(float)});
  }
  require(file.flush().good(), "cannot write ", job.out_file);
}

void run(std::vector<std::string> arguments) {
  require(arguments.size() >= kArguments,
          "usage: dump_logits MODEL_FOLDER DEVICE DTYPE RANKS OUT_FILE ID,ID,...");
  const Job job(arguments);
  if (arguments.size() > kArguments) {
    return write_shard(job, join_ranks({arguments.begin() + kArguments, arguments.end()}).peers);
  }
  require(std::ofstream(job.out_file).good(), "cannot create ", job.out_file);
  arguments[0] = "/proc/self/exe";
  const std::vector<int> gpus(job.device == DeviceKind::kCuda ? job.ranks : 0, 0);
  for (RankProcess& rank : spawn_ranks(arguments, job.ranks, gpus)) {
    ensure(rank.wait(std::chrono::minutes(10)) == 0, rank.control().peer(), " failed");
  }
}

}  // namespace
}  // namespace outrider

int main(int argc, char** argv) {
  try {
    outrider::run({argv, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
