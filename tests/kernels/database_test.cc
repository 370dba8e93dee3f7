// The tuning database: its text, and the choices that come of it.
#include "kernels/tuning/database.h"

#include "kernels/tuning/lookup.h"
#include "tests/kernels/fixtures.h"

namespace fuseline::tuning {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class DatabaseTest : public testing::Test {
 protected:
  static std::string heading(std::string_view architecture = "gpu units=4", int revision = kKernelRevision) {
    return text("[{} revision={}]\n", architecture, revision);
  }
  static std::string file_with(std::string_view entries) {
    return text("fuseline-tuning 1\n\n{}{}", heading(), entries);
  }

  Warn warn() {
    return [this](std::string_view message) { warnings_.emplace_back(message); };
  }
  Database parse(std::string_view content) { return parse_database(content, "t.txt", warn()); }

  std::string choice(const Chooser& chooser, int length, std::string problem = "gemm n=8",
                     std::string_view architecture = "gpu units=4") const {
    return candidates_[chooser.choose({std::move(problem), length, architecture}, candidates_)].name;
  }

  std::vector<std::string> warnings_;
  std::vector<Candidate> candidates_ = {
      {"wide", 3}, {"cheap", 1}, {"tall", 2}, {"huge", Candidate::kNotApplicable}};
};

TEST_F(DatabaseTest, TheTextOfFormatOneStaysTheSame) {
  const std::string content = file_with(
      "attention head=64  1-16  tall\n"
      "gemm n=8  dropped  cheap\n"
      "gemm n=8  1-128  wide\n"
      "gemm n=8  193-256  tall\n");
  EXPECT_EQ(database_text(parse(content)), content);
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(DatabaseTest, AnEditorMayHaveSavedIt) {
  const Database edited =
      parse(text("\xEF\xBB\xBF# mine\r\nfuseline-tuning 1\r\n [ gpu  units=4 revision={} ]\r\n\tgemm\tn=8 7 "
                 "wide # why\r\ngemm n=8 8-9 wide",
                 kKernelRevision));
  EXPECT_EQ(edited, parse(file_with("gemm n=8 7-9 wide\n")));
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(DatabaseTest, AnEntryHoldsForItsArchitectureProblemAndLengthsAlone) {
  const Lookup lookup(parse(file_with("gemm n=8 65-128 wide\ngemm n=8 129-192 tall\n")));
  EXPECT_EQ(choice(lookup, 64), "cheap");
  EXPECT_EQ(choice(lookup, 65), "wide");
  EXPECT_EQ(choice(lookup, 128), "wide");
  EXPECT_EQ(choice(lookup, 129), "tall");
  EXPECT_EQ(choice(lookup, 4097), "cheap");
  EXPECT_EQ(choice(lookup, 65, "gemm n=80"), "cheap");
  EXPECT_EQ(choice(lookup, 65, "gemm n=8", "gpu units=40"), "cheap");
}

TEST_F(DatabaseTest, AnEmptyDatabaseLeavesAllToTheRule) {
  for (const int length : {1, 127, 129, 4097}) EXPECT_EQ(choice(Lookup({}), length), "cheap");
}

TEST_F(DatabaseTest, ADroppedCandidateIsNeverChosen) {
  const Lookup lookup(parse(file_with("gemm n=8 dropped cheap\ngemm n=8 1-16 cheap\n")));
  EXPECT_EQ(choice(lookup, 16), "tall");
  EXPECT_EQ(choice(lookup, 17), "tall");
  const Lookup none(
      parse(file_with("gemm n=8 dropped cheap\ngemm n=8 dropped tall\ngemm n=8 dropped wide\n")));
  expect_error(Code::kUnsupported, "every kernel for gemm n=8", [&] { choice(none, 1); });
}

TEST_F(DatabaseTest, NewerEntriesOverrideTheirOwnLengthsAndKeepTheRest) {
  Database database = parse(file_with("gemm n=8 1-300 wide\ngemm n=8 dropped cheap\ngemm n=9 1-16 tall\n" +
                                      heading("other") + "gemm n=8 1-16 tall\n"));
  database.update(parse(file_with("gemm n=8 65-128 cheap\n")));
  EXPECT_EQ(database, parse(file_with("gemm n=8 1-64 wide\ngemm n=8 65-128 cheap\ngemm n=8 129-300 wide\n"
                                      "gemm n=9 1-16 tall\n" +
                                      heading("other") + "gemm n=8 1-16 tall\n")));
}

TEST_F(DatabaseTest, ADamagedLineIsReportedAndTheOthersAreKept) {
  const Database rest = parse(file_with("gemm n=8 1-16 wide\ngemm n=8 33-64 tall\n"));
  for (const std::string_view line :
       {"gemm n=8 17-32", "gemm n=8", "gemm n=8 32-17 wide", "gemm n=8 0-32 wide", "gemm n=8 17- wide",
        "gemm n=8 17-99999999999 wide", "gemm n 8 17-32 wide", "n=8 17-32 wide", "gemm n=8 17-32 w\xFF",
        "<<<<<<< HEAD"}) {
    warnings_.clear();
    EXPECT_EQ(parse(file_with(text("gemm n=8 1-16 wide\n{}\ngemm n=8 33-64 tall\n", line))), rest) << line;
    EXPECT_THAT(warnings_, ElementsAre(HasSubstr("t.txt, line 5: expected"))) << line;
  }
}

TEST_F(DatabaseTest, AStaleOrDamagedSectionIsReportedOnceAndPassedOver) {
  const std::string stale = heading("gpu units=4", kKernelRevision + 1);
  for (const auto& [bad, why] :
       {std::pair<std::string, std::string>{stale, "is stale"}, {"[gpu units=4\n", "expected ["}}) {
    warnings_.clear();
    EXPECT_EQ(parse(file_with("gemm n=8 1-16 wide\n" + bad + "gemm n=8 1-16 tall\ngemm n=9 1-16 tall\n")),
              parse(file_with("gemm n=8 1-16 wide\n")));
    EXPECT_THAT(warnings_, ElementsAre(HasSubstr(why)));
  }
}

TEST_F(DatabaseTest, AnEntryForACandidateThatIsGoneIsReportedOnce) {
  const Lookup lookup(parse(file_with("gemm n=8 1-16 gone\ngemm n=8 17-32 huge\n")), warn());
  for (const int length : {1, 16, 32}) EXPECT_EQ(choice(lookup, length), "cheap");
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("has no candidate gone"), HasSubstr("has no candidate huge")));
}

TEST_F(DatabaseTest, AFileOfAnotherKindIsPassedOverWhole) {
  for (const char* content : {"", "{\"a\": 1}", "fuseline-tuning 2\n"}) EXPECT_EQ(parse(content), Database{});
  for (const char* file : {"/no/such/file", "/", "/dev/zero"})
    EXPECT_EQ(read_database(file, warn()), Database{});
  EXPECT_THAT(warnings_,
              ElementsAre(HasSubstr("does not begin"), HasSubstr("does not begin"), HasSubstr("has format 2"),
                          HasSubstr("No such file"), HasSubstr("Is a directory"), HasSubstr("too large")));
}

TEST_F(DatabaseTest, ManyBadLinesDoNotFloodTheLog) {
  std::string lines;
  for (int i = 0; i < 100; ++i) lines += "noise\n";
  parse(file_with(lines));
  ASSERT_EQ(warnings_.size(), 6U);
  EXPECT_THAT(warnings_.back(), HasSubstr("95 more"));
}

}  // namespace
}  // namespace fuseline::tuning
