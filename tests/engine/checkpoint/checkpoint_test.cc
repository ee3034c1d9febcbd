#include "engine/checkpoint/checkpoint.h"

#include <gmock/gmock.h>

#include <random>

#include "engine/checkpoint/safetensors.h"
#include "tests/support/errors.h"
#include "tests/support/safetensors_writer.h"
#include "tests/support/temp_folder.h"

namespace outrider {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Key;

std::vector<float> values_of(const StoredTensor& tensor, DType dtype) {
  std::vector<float> values(tensor.bytes.size() / size_of(dtype));
  to_float(tensor.bytes.data(), dtype, values);
  return values;
}

std::map<std::string, StoredTensor> parse(const std::string& bytes) {
  return parse_safetensors(std::as_bytes(std::span(bytes)), "weights.safetensors");
}

std::string entry(const char* name, const char* dtype, const char* shape, const char* offsets) {
  return concat('"', name, R"(":{"dtype":")", dtype, R"(","shape":[)", shape,
                R"(],"data_offsets":[)", offsets, "]}");
}

std::string file_of(const std::string& entries, size_t data_bytes) {
  return safetensors_bytes("{" + entries + "}", std::string(data_bytes, 'x'));
}

TEST(SafetensorsTest, ReadsScalarsEmptyTensorsAndForeignTypes) {
  const std::string header =
      concat(R"({"__metadata__":{"format":"pt"},)", entry("ids", "I64", "1", "2,10"), ",",
             entry("empty", "F32", "0,5", "2,2"), ",", entry("scalar", "BF16", "", "0,2"), "}   ");
  const std::string bytes = safetensors_bytes(header, std::string("\xC0\x3F") + "12345678");
  const auto tensors = parse(bytes);
  ASSERT_THAT(tensors, ElementsAre(Key("empty"), Key("ids"), Key("scalar")));
  EXPECT_TRUE(tensors.at("empty").bytes.empty());
  EXPECT_EQ(tensors.at("ids").stored_type, "I64");
  EXPECT_EQ(tensors.at("ids").dtype, std::nullopt);
  EXPECT_TRUE(tensors.at("scalar").shape.empty());
  EXPECT_THAT(values_of(tensors.at("scalar"), DType::kBFloat16), ElementsAre(1.5F));
}

TEST(SafetensorsTest, RefusesDamageByFileAndTensor) {
  const std::string first = entry("a", "F32", "2", "0,8") + ",";
  const std::pair<std::string, const char*> cases[] = {
      {"", "is truncated: it has only 0 bytes"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"},
      {"<!DOCTYPE html><html>", "is not a safetensors file"},
      {file_of(first, 0).substr(0, 20), "is truncated: its header needs"},
      {safetensors_bytes("[]", ""), "header is not a JSON object"},
      {safetensors_bytes("{\"\xFF\":1}", ""), "header is not a JSON object"},
      {safetensors_bytes(std::string(100000, '['), ""), "header is not a JSON object"},
      {file_of(R"("w\n":3)", 0), R"("w\n" is not described by a JSON object)"},
      {file_of(R"("w":{"shape":[]})", 0), R"("w" has no "dtype")"},
      {file_of(R"("w":{"dtype":"F16"})", 0), R"("w" has no "shape")"},
      {file_of(entry("w", "F17", "1", "0,2"), 2), R"("w" has the unknown dtype "F17")"},
      {file_of(entry("w", "F16", "-1", "0,2"), 2), R"("w": "shape" must hold whole numbers)"},
      {file_of(entry("w", "F16", "1.5", "0,3"), 3), R"("w": "shape" must hold whole numbers)"},
      {file_of(entry("w", "U8", "1", "18446744073709551615,0"), 1), R"("w": "data_offsets" must)"},
      {file_of(entry("w", "F16", "1", "2,0"), 2), R"("w": "data_offsets" must be a begin)"},
      {file_of(entry("w", "F16", "1", "0"), 2), R"("w": "data_offsets" must be a begin)"},
      {file_of(entry("w", "F16", "4294967296,4294967296", "0,0"), 0), R"("w" has a shape whose)"},
      {file_of(entry("w", "F4", "3", "0,1"), 1), R"("w" does not fill a whole number of bytes)"},
      {file_of(entry("w", "F32", "2,3", "0,12"), 12), R"("w" needs 24 bytes)"},
      {file_of(first + entry("w", "F32", "2", "8,16"), 15), R"("w" ends at byte 16 of only 15)"},
      {file_of(first + entry("w", "F32", "2", "4,12"), 12), R"("w" overlaps tensor "a")"},
      {file_of(first + entry("w", "F32", "2", "0,8"), 8), R"("w" overlaps tensor "a")"},
      {file_of(first + entry("w", "F32", "1", "12,16"), 16), R"(4 bytes before tensor "w")"},
      {file_of(first + entry("a", "F32", "2", "8,16"), 16), R"(8 bytes before tensor "a")"},
      {file_of(entry("w", "F32", "1", "0,4"), 7), "its last 3 bytes belong to no tensor"}};
  for (const auto& test : cases) {
    EXPECT_THAT(error_of([&] { parse(test.first); }),
                AllOf(HasSubstr("weights.safetensors"), HasSubstr(test.second)));
  }
}

TEST(SafetensorsTest, ADamagedFileIsRefusedOrStaysInBounds) {
  const std::string sound =
      file_of(entry("a", "F16", "2,3", "0,12") + "," + entry("b", "F32", "5", "12,32"), 32);
  for (size_t size = 0; size < sound.size(); ++size) {
    EXPECT_THAT(error_of([&] { parse(sound.substr(0, size)); }), HasSubstr("truncated")) << size;
  }
  std::mt19937 random(1);
  const std::string_view letters = "0123456789-.,[]{}\"e";
  int accepted = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string bytes = sound;
    bytes[random() % (sound.size() - 32)] = letters[random() % letters.size()];
    error_of([&] {
      size_t total = 0;
      for (const auto& [name, tensor] : parse(bytes)) {
        EXPECT_LE(tensor.bytes.data() + tensor.bytes.size(),
                  reinterpret_cast<const std::byte*>(bytes.data()) + bytes.size());
        total += tensor.bytes.size();
      }
      EXPECT_EQ(total, 32) << bytes;
      ++accepted;
    });
  }
  EXPECT_GT(accepted, 0);
}

class CheckpointTest : public testing::Test {
 protected:
  void write(const char* file, const std::vector<NamedTensor>& tensors) {
    write_safetensors(folder_.path() / file, tensors, DType::kFloat32);
  }
  void write_index(const std::string& weight_map) {
    folder_.write("model.safetensors.index.json", R"({"weight_map":{)" + weight_map + "}}");
  }
  void write_two_shards() {
    write("one.safetensors", {{"a", {1}, {1}}, {"b", {1}, {2}}});
    write("two.safetensors", {{"c", {2}, {3, 4}}});
  }
  std::string error() const {
    return error_of([&] { const Checkpoint checkpoint(folder_.path()); });
  }

  TempFolder folder_;
};

TEST_F(CheckpointTest, ReadsASingleFileInEachDtype) {
  const std::filesystem::path file = folder_.path() / "model.safetensors";
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16, DType::kFloat16}) {
    write_safetensors(file, {{"z", {2, 2}, {1, -2, 0.5F, 8}}, {"a", {1}, {3}}}, dtype);
    const Checkpoint checkpoint(folder_.path());
    ASSERT_THAT(checkpoint.tensors(), ElementsAre(Key("a"), Key("z")));
    const StoredTensor& tensor = checkpoint.tensors().at("z");
    EXPECT_EQ(tensor.dtype, dtype);
    EXPECT_EQ(tensor.file, file);
    EXPECT_THAT(tensor.shape, ElementsAre(2, 2));
    EXPECT_THAT(values_of(tensor, dtype), ElementsAre(1, -2, 0.5F, 8));
  }
}

TEST_F(CheckpointTest, ReadsShardsThroughLinksAndSurvivesAMove) {
  const TempFolder blobs;
  write_two_shards();
  std::filesystem::rename(folder_.path() / "two.safetensors", blobs.path() / "0123");
  std::filesystem::create_symlink(blobs.path() / "0123", folder_.path() / "two.safetensors");
  write_index(R"("a":"one.safetensors","b":"./one.safetensors","c":"two.safetensors")");

  auto opened = std::make_unique<Checkpoint>(folder_.path());
  const Checkpoint checkpoint = std::move(*opened);
  opened.reset();
  ASSERT_THAT(checkpoint.tensors(), ElementsAre(Key("a"), Key("b"), Key("c")));
  EXPECT_EQ(checkpoint.tensors().at("c").file.filename(), "two.safetensors");
  EXPECT_THAT(values_of(checkpoint.tensors().at("c"), DType::kFloat32), ElementsAre(3, 4));
}

TEST_F(CheckpointTest, RefusesAnIndexThatDisagreesWithItsShards) {
  write_two_shards();
  write("three.safetensors", {{"a", {1}, {5}}, {"d", {1}, {6}}});
  const std::string first = R"("a":"one.safetensors","b":"one.safetensors",)";
  const std::pair<std::string, const char*> cases[] = {
      {"", "lists no tensors"},
      {R"("a":1)", R"(gives no file name for tensor "a")"},
      {R"("a":"one.safetensors")", R"(one.safetensors holds tensor "b")"},
      {first + R"("c":"one.safetensors")", R"(one.safetensors lacks tensor "c")"},
      {first + R"("d":"three.safetensors")", R"(three.safetensors holds tensor "a")"},
      {first + R"("c":"four.safetensors")", "four.safetensors is missing"}};
  for (const auto& [weight_map, message] : cases) {
    write_index(weight_map);
    EXPECT_THAT(error(), AllOf(HasSubstr("model.safetensors.index.json"), HasSubstr(message)));
  }
}

TEST_F(CheckpointTest, RefusesAShardOutsideTheFolder) {
  const TempFolder other;
  const std::filesystem::path shard = other.path() / "w.safetensors";
  write_safetensors(shard, {{"a", {1}, {1}}}, DType::kFloat32);
  const std::string relative = shard.lexically_relative(folder_.path());
  for (const std::string& name :
       {shard.string(), relative, "./" + relative, std::string(), std::string(R"(w\u0000x)")}) {
    write_index(R"("a":")" + name + '"');
    EXPECT_THAT(error(), AllOf(HasSubstr(R"(tensor "a")"), HasSubstr("not a file inside"))) << name;
  }
}

TEST_F(CheckpointTest, SaysWhyAFolderHasNoUsableWeights) {
  EXPECT_THAT(error_of([&] { const Checkpoint checkpoint(folder_.path() / "absent"); }),
              HasSubstr("absent is not a folder"));
  EXPECT_THAT(error(), HasSubstr("has neither model.safetensors nor"));
  folder_.write("pytorch_model.bin", "PK");
  EXPECT_THAT(error(), HasSubstr("pytorch_model.bin is truncated"));

  const std::filesystem::path file = folder_.path() / "model.safetensors";
  std::filesystem::create_symlink(folder_.path() / "gone", file);
  EXPECT_THAT(error(), HasSubstr("cannot read " + file.string()));
  std::filesystem::remove(file);
  folder_.write("model.safetensors", "");
  EXPECT_THAT(error(), HasSubstr(file.string() + " is truncated"));
  write("model.safetensors", {{"w", {2}, {1, 2}}});
  std::filesystem::resize_file(file, std::filesystem::file_size(file) - 1);
  EXPECT_THAT(error(), HasSubstr(file.string() + R"(: tensor "w" ends at byte 8 of only 7)"));
}

}  // namespace
}  // namespace outrider
