#include "quantize/own_samples.h"

#include <gmock/gmock.h>

#include "tests/models/tiny_models.h"

namespace fuseline {
namespace {

using namespace std::string_view_literals;
using testing::ElementsAre;
using testing::HasSubstr;

// Each text, after its query and a bar if it has one. Warnings come first.
std::vector<std::string> texts_in(const std::string& name, std::string_view content) {
  const tiny::Folder folder;
  folder.write(name, content);
  std::vector<std::string> found;
  const Warn warn = [&](std::string_view message) { found.emplace_back(message); };
  for (const auto& [passage, query] : read_sample_texts(folder.path() / name, warn))
    found.push_back(query.empty() ? passage : query + '|' + passage);
  return found;
}

TEST(OwnSamples, LinesInAnyEncodingAndWithAnyEnds) {
  const auto expected = ElementsAre("é, a", "😀");
  EXPECT_THAT(texts_in("a.txt", "é, a\n\n \t\n😀"), expected);
  EXPECT_THAT(texts_in("a", "\xEF\xBB\xBFé, a\r\n😀\r\n"), expected);
  EXPECT_THAT(texts_in("a.TXT", "é, a\r😀\r"), expected);
  EXPECT_THAT(texts_in("a.txt", "\xFF\xFE\xE9\0,\0 \0a\0\r\0\n\0\x3D\xD8\0\xDE"sv), expected);
  EXPECT_THAT(texts_in("a.txt", "\xFE\xFF\0\xE9\0,\0 \0a\0\n\xD8\x3D\xDE\0"sv), expected);
  EXPECT_THAT(texts_in("a.txt", "\x93\xE9\x94 \x80\x9F"), ElementsAre(HasSubstr("Windows-1252"), "“é” €Ÿ"));
}

TEST(OwnSamples, TablesGiveTheirWordiestColumn) {
  const auto expected = ElementsAre("a \"blue\", old\ndoor", "the red gate");
  EXPECT_THAT(texts_in("a.csv",
                       "id,text,url\r\n1,\"a \"\"blue\"\", old\ndoor\",/a/very/long/address/indeed\r\n"
                       "2,the red gate,/another/very/long/address\r\n3,,\r\n"),
              expected);
  EXPECT_THAT(texts_in("a.CSV", "\"a \"\"blue\"\", old\ndoor\";1,5\nthe red gate;2,5"), expected);
  EXPECT_THAT(texts_in("a.jsonl", R"({"id": 1, "body": "a \"blue\", old\ndoor", "at": "2030-01-01 10:00"})"
                                  "\r\n\r\n"
                                  R"({"body": "the red gate", "more": {"a": null}})"),
              expected);
  EXPECT_THAT(texts_in("a.json", R"(["a \"blue\", old\ndoor", null, "the red gate"])"), expected);
  EXPECT_THAT(texts_in("a.json", R"({"n": 2, "inputs": ["a \"blue\", old\ndoor", "the red gate"]})"),
              expected);
  EXPECT_THAT(texts_in("a.json", R"({"id": [1, 2], "text": ["a b", "c"], "url": ["/x", "/y"]})"),
              ElementsAre("a b", "c"));
  EXPECT_THAT(texts_in("a.json", R"({"ok": {"0": true, "1": false}, "text": {"0": "a b", "1": "c"}})"),
              ElementsAre("a b", "c"));
  EXPECT_THAT(texts_in("a.tsv", "1\t\"No,\" she said\n2\t\"an open quote"),
              ElementsAre("\"No,\" she said", "\"an open quote"));
  EXPECT_THAT(texts_in("a.json", "{\"text\": \"a b\"}\n{\"text\": \"c\"}\n"), ElementsAre("a b", "c"));
  EXPECT_THAT(texts_in("a.csv", "text\nyes, no\n"), ElementsAre("yes, no"));
  EXPECT_THAT(texts_in("a.csv", "id,text\n7000001,你好\n"), ElementsAre("你好"));
}

TEST(OwnSamples, ASecondColumnOfPhrasesHoldsQueries) {
  const auto expected = ElementsAre("when bees swarm|They swarm in May or June.");
  EXPECT_THAT(texts_in("a.tsv", "when bees swarm\tThey swarm in May or June.\t1\n"), expected);
  EXPECT_THAT(texts_in("a.jsonl", R"(["when bees swarm", "They swarm in May or June."])"), expected);
  EXPECT_THAT(texts_in("a.jsonl", R"({"query": "when bees swarm", "pos": ["They swarm in May or June."]})"),
              expected);
}

TEST(OwnSamples, WhatIsNoTextIsRefusedByName) {
  EXPECT_THAT(tiny::outcome([] { texts_in("a.gz", "\x1F\x8B\x08\0"sv); }),
              HasSubstr("a.gz is not plain text"));
  EXPECT_THAT(tiny::outcome([] { texts_in("a.jsonl", "a\r\n{oops\r\n"); }), HasSubstr("no line of"));
}

TEST(OwnSamples, ALineThatIsNotJsonIsSkippedByItsNumber) {
  const auto warning = testing::AllOf(HasSubstr("skipping line 3 of"), testing::Not(HasSubstr("private")));
  EXPECT_THAT(texts_in("a.jsonl", "\"a\"\r\n\r\n{\"private\r\n\"b\""), ElementsAre(warning, "a", "b"));
  EXPECT_THAT(texts_in("a.json", "{\"t\": \"a\"}\n\n{\"t\": \"private"), ElementsAre(warning, "a"));
  EXPECT_THAT(texts_in("a.jsonl", "\"a\"\n{\n{\n{\n{\n{\n{\n{\n{\n{\n{\n{\n{\n").at(10), HasSubstr("2 more"));
}

TEST(OwnSamples, AFolderGivesItsVisibleFilesAtAnyDepth) {
  const tiny::Folder folder;
  for (const char* name : {"a.txt", "cats/b.JPG", "cats/._b.JPG", ".git/c.png", "d.bin"})
    folder.write(name, "");
  const SampleFiles files = find_sample_files(folder.path());
  EXPECT_THAT(files.texts, ElementsAre(folder.path() / "a.txt"));
  EXPECT_THAT(files.images, ElementsAre(folder.path() / "cats/b.JPG"));
}

}  // namespace
}  // namespace fuseline
