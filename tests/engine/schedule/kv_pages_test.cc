#include "engine/schedule/kv_pages.h"

#include <gtest/gtest.h>

namespace outrider {
namespace {

using PageList = std::vector<int32_t>;

// A page of each letter.
std::vector<TokenId> page_text(std::string_view letters) {
  std::vector<TokenId> tokens;
  for (const char letter : letters) tokens.insert(tokens.end(), kPageTokens, letter);
  return tokens;
}

PageList write_pages(KvPages& pages, std::string_view letters) {
  PageList taken;
  while (taken.size() < letters.size()) {
    taken.push_back(pages.take());
    pages.publish(taken, page_text(letters));
  }
  return taken;
}

PageList find_pages(const KvPages& pages, std::string_view letters) {
  return pages.find(page_text(letters), static_cast<int>(letters.size()));
}

TEST(KvPages, FindsAPageOnlyAfterTheSameTokens) {
  KvPages pages(8, 0);
  const PageList abc = write_pages(pages, "abc");
  write_pages(pages, "d");
  EXPECT_EQ(find_pages(pages, "abcd"), abc);
  EXPECT_EQ(find_pages(pages, "adc").size(), 1);
  EXPECT_EQ(find_pages(pages, "dbc").size(), 1);
  EXPECT_EQ(find_pages(pages, "bc").size(), 0);
  for (int position = 0; position < 3 * kPageTokens; ++position) {
    std::vector<TokenId> tokens = page_text("abc");
    ++tokens[position];
    EXPECT_EQ(pages.find(tokens, 3).size(), position / kPageTokens);
  }
}

TEST(KvPages, AKeyCanReachIntoTheNextPage) {
  KvPages pages(8, 1);
  const PageList first = {pages.take()};
  pages.publish(first, page_text("ab"));
  std::vector<TokenId> tokens = page_text("ac");
  EXPECT_EQ(pages.find(tokens, 1), PageList());
  tokens[kPageTokens] = 'b';
  EXPECT_EQ(pages.find(tokens, 1), first);
}

TEST(KvPages, EvictsTheLongestIdleFromItsEnd) {
  KvPages pages(6, 0);
  const PageList ab = write_pages(pages, "ab");
  const PageList cde = write_pages(pages, "cde");
  pages.release(ab);
  pages.release(cde);
  pages.share(ab[0]);
  pages.release({ab.data(), 1});
  EXPECT_EQ(pages.in_use(), 0);

  pages.take();  // the blank one
  for (const int32_t expected : {ab[1], cde[2], cde[1]}) EXPECT_EQ(pages.take(), expected);
  EXPECT_EQ(find_pages(pages, "ab"), PageList{ab[0]});
  EXPECT_EQ(find_pages(pages, "cde"), PageList{cde[0]});
}

TEST(KvPages, ASharedPageCountsOnceAndStaysUntilItsLastHolderGoes) {
  KvPages pages(2, 0);
  const PageList a = write_pages(pages, "a");
  pages.share(a[0]);
  EXPECT_EQ(pages.in_use(), 1);
  pages.release(a);
  pages.take();
  EXPECT_THROW(pages.take(), Error);
  pages.release(a);
  EXPECT_EQ(pages.take(), a[0]);
}

TEST(KvPages, APageThatIsComputedAgainOutlastsWhatContinuesIt) {
  KvPages pages(3, 0);
  pages.release(write_pages(pages, "a"));
  pages.release(write_pages(pages, "ab"));
  pages.take();
  pages.take();
  EXPECT_EQ(find_pages(pages, "ab").size(), 1);
}

TEST(KvPages, TwinsLeadToBothContinuationsAndLeaveOneCopy) {
  KvPages pages(6, 0);
  pages.release(write_pages(pages, "z"));
  const PageList ab = write_pages(pages, "ab");
  const PageList ac = write_pages(pages, "ac");
  pages.release(ab);
  pages.release(ac);
  for (int repeat = 0; repeat < 10; ++repeat) pages.release(write_pages(pages, "ac"));
  pages.take();
  pages.take();
  EXPECT_EQ(find_pages(pages, "ab").size(), 2);
  EXPECT_EQ(find_pages(pages, "ac").size(), 2);
  EXPECT_EQ(find_pages(pages, "z").size(), 1);
}

}  // namespace
}  // namespace outrider
