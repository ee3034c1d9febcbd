#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "server/json/field.h"
#include "server/json/parse.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

nlohmann::ordered_json random_value(std::mt19937& random, int depth) {
  const auto random_string = [&] {
    constexpr std::array kPieces = {"a", "z", "\"", "\\", "\n", "\x01", "\x7f", "é", "🐎", "/"};
    std::string text;
    while (random() % 4 != 0) text += kPieces[random() % kPieces.size()];
    return text;
  };
  const auto kind = random() % (depth < 4 ? 8 : 6);
  if (kind == 0) return nullptr;
  if (kind == 1) return random() % 2 == 0;
  if (kind == 2) return -static_cast<int64_t>(random());
  if (kind == 3) return UINT64_MAX - random();
  if (kind == 4)
    return std::ldexp(static_cast<double>(random()), static_cast<int>(random() % 200) - 100);
  if (kind == 5) return random_string();
  auto container = kind == 6 ? nlohmann::ordered_json::array() : nlohmann::ordered_json::object();
  while (random() % 4 != 0) {
    (kind == 6 ? container.emplace_back() : container[random_string()]) =
        random_value(random, depth + 1);
  }
  return container;
}

TEST(JsonTreeTest, WritesBackWhatAnotherLibraryWrote) {
  std::mt19937 random(1);
  for (int i = 0; i < 2000; ++i) {
    const nlohmann::ordered_json value = random_value(random, 0);
    ASSERT_EQ(parse_json(value.dump(2, ' ', /*ensure_ascii=*/true), "it").dump(), value.dump());
  }
}

TEST(JsonTreeTest, KeepsTheOrderOfKeysAndTheSpellingOfNumbers) {
  EXPECT_EQ(parse_json(R"({"z": 1, "a": 1.10, "z": 123456789012345678901234567890})", "it").dump(),
            R"({"z":123456789012345678901234567890,"a":1.10})");
}

TEST(JsonTreeTest, WritesValidTextWhateverItIsGiven) {
  EXPECT_EQ(JsonTree("a\xFF\xC3").dump(), "\"a\xEF\xBF\xBD\xEF\xBF\xBD\"");
  EXPECT_EQ(JsonTree(2.0).dump(), "2.0");
  EXPECT_FALSE(try_parse_json(std::string("{}\0x", 4)));
}

TEST(JsonFieldTest, AMemberThatWasNotTakenIsReportedByItsPath) {
  const JsonTree root = parse_json(R"({"list": [{"known": 1, "odd": 2, "unset": null}]})", "it");
  JsonField entry = JsonField(root).take("list").elements(1)[0];
  entry.take("known");
  EXPECT_EQ(error_of([&] { entry.finish(); }), "list[0].odd is not supported");
}

}  // namespace
}  // namespace outrider
