#include "server/hub/model_folder.h"

#include <gmock/gmock.h>

#include "server/hub/names.h"
#include "tests/support/errors.h"
#include "tests/support/temp_folder.h"

namespace outrider {
namespace {

using testing::HasSubstr;

// Interrupted from the start, so that no mistake here can reach the network.
std::string error_locating(const std::string& name, const std::string& revision = "main") {
  return error_of([&] {
    locate_model(
        {.name_or_folder = name, .revision = revision, .interrupted = [] { return true; }});
  });
}

TEST(LocateModel, ReturnsAFolderAsItIs) {
  const TempFolder folder;
  EXPECT_EQ(locate_model({.name_or_folder = folder.path()}), folder.path());
  EXPECT_EQ(locate_model({.name_or_folder = "."}), ".");
}

TEST(LocateModel, ExplainsAPathThatIsNoFolder) {
  for (const char* path :
       {"/no/such", "./no-such", "../no-such", "~/no-such", "no/such/model", "no-such/"}) {
    EXPECT_THAT(error_locating(path), HasSubstr(concat("model folder ", path, ": No such file")));
  }
  const TempFolder folder;
  EXPECT_THAT(error_locating(folder.write("model.gguf", "")), HasSubstr("model.gguf is a file"));
  EXPECT_THAT(error_locating(""), HasSubstr("empty"));
}

TEST(LocateModel, RefusesARevisionThatWouldLeaveTheCache) {
  EXPECT_THAT(error_locating("owner/model", "../main"), HasSubstr("revision \"../main\" is not"));
}

TEST(HubNames, ModelNames) {
  for (const char* name : {"gpt2", "Qwen/Qwen2.5-0.5B-Instruct", "a_b/c"})
    EXPECT_TRUE(is_model_name(name)) << name;
  for (const char* name : {"a--b", "a/..", "a/b..c", "a b", "a/b?c", "-a", "a/", "/a"})
    EXPECT_FALSE(is_model_name(name)) << name;
}

TEST(HubNames, ContainedPaths) {
  for (const char* path : {"a", "refs/pr/1", "a b..c"})
    EXPECT_TRUE(is_contained_path(path)) << path;
  for (const char* path : {"", "/a", "..", "a/../b", "a//b", "a/", "./a", "a\\b", "a\nb"})
    EXPECT_FALSE(is_contained_path(path)) << path;
  EXPECT_FALSE(is_contained_path(std::string_view("a\0b", 3)));
}

}  // namespace
}  // namespace outrider
