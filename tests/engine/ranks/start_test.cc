// Real rank processes that are slow to start, or cannot reach each other.

#include <fcntl.h>
#include <gmock/gmock.h>

#include "engine/engine.h"
#include "engine/resolve.h"
#include "tests/engine/support/rig.h"
#include "tests/engine/support/tiny_grammars.h"
#include "tests/engine/support/tiny_model.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

// The script gets the rank's program as $0, and then the rank, its control descriptor and its
// peers' descriptors.
std::string error_of_start(const std::string& script) {
  const TinyModel model({.layers = 1});
  EngineOptions options = tiny_options(model.save());
  options.device = DeviceKind::kCpu;
  options.tensor_parallel_size = 2;
  options.rank_timeout_seconds = 0.4;
  return error_of([&] {
    start_engine(resolve(options, GpuPolicy::kMustExist).config,
                 {.rank_command = {"/bin/sh", "-c", script, test_rank_command().front()}});
  });
}

TEST(RankStart, MayTakeLongerThanRankTimeout) {
  EXPECT_EQ(error_of_start(R"([ $1 = 0 ] || sleep 1; exec "$0" "$@")"), "(no error)");
}

TEST(RankStart, ConnectingHasADeadline) {
  const auto [silent, unread] = make_socket_pair();
  fcntl(silent.number(), F_SETFD, 0);
  EXPECT_THAT(error_of_start(concat(R"([ $1 = 0 ] || set -- $1 $2 )", silent.number(),
                                    R"( $4; exec "$0" "$@")")),
              testing::HasSubstr("have not connected to each other within 4.8 s"));
}

}  // namespace
}  // namespace outrider
