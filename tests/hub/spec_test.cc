#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>

#include "base/status.h"
#include "hub/hub.h"
#include "tests/hub/scratch_home.h"

namespace fuseline {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ModelSpecs = ScratchHome;

std::string parsed(std::string_view typed) {
  try {
    const ModelSpec spec = parse_model_spec(typed);
    return text("{} | {} | {}", spec.name, spec.full_id() + spec.folder.string(), spec.revision);
  } catch (const Error& error) {
    return text("{}: {}", code_name(error.code()), std::string(error.what()));
  }
}

TEST_F(ModelSpecs, Ids) {
  EXPECT_EQ(parsed("intfloat/e5-small-v2"), "e5-small-v2 | intfloat/e5-small-v2 | main");
  EXPECT_EQ(parsed(" e5 = intfloat/e5-small-v2/@v1.0\r\n"), "e5 | intfloat/e5-small-v2 | v1.0");
  EXPECT_EQ(parsed("team/search=a/b@refs/pr/3"), "team/search | a/b | refs/pr/3");
}

TEST_F(ModelSpecs, IdsWithoutAnOwner) {
  EXPECT_EQ(parsed("bert-base-uncased"), "bert-base-uncased | bert-base-uncased | main");
  EXPECT_EQ(parsed("all-MiniLM-L6-v2"), "all-MiniLM-L6-v2 | sentence-transformers/all-MiniLM-L6-v2 | main");
  EXPECT_THAT(parsed("bert-base-nli-mean-tokens"), HasSubstr("| sentence-transformers/bert-base-nli"));
  EXPECT_THAT(parsed("bert-base"), HasSubstr("| sentence-transformers/bert-base |"));
}

TEST_F(ModelSpecs, Addresses) {
  for (const char* address : {"https://huggingface.co/a/b", "huggingface.co/a/b/", "hf.co/a/b#usage",
                              "hf://a/b", "https://huggingface.co/a/b?library=transformers",
                              "https://huggingface.co/a/b/blob/main/config.json"}) {
    EXPECT_EQ(parsed(address), "b | a/b | main") << address;
  }
  EXPECT_EQ(parsed("x=https://huggingface.co/a/b/tree/refs%2Fpr%2F3"), "x | a/b | refs/pr/3");
  EXPECT_EQ(parsed("https://huggingface.co/gpt2/tree/v2"), "gpt2 | gpt2 | v2");
  EXPECT_EQ(parsed("https://huggingface.co/a/b@v2"), "b | a/b | v2");
  EXPECT_THAT(parsed("https://mirror.example/a/b"), HasSubstr("set HF_ENDPOINT"));
  set("HF_ENDPOINT", "https://mirror.example/");
  EXPECT_EQ(parsed("https://mirror.example/a/b"), "b | a/b | main");
}

TEST_F(ModelSpecs, Subfolders) {
  for (const char* typed : {"a/b/vae", "a/b/vae/", "https://huggingface.co/a/b/tree/main/vae",
                            "https://huggingface.co/a/b/blob/main/vae/config.json"}) {
    EXPECT_EQ(parsed(typed), "vae | a/b/vae | main") << typed;
  }
  EXPECT_EQ(parsed("x=a/b/c/d@v1"), "x | a/b/c/d | v1");
  EXPECT_EQ(parse_model_spec("a/b/c/d").id, "a/b");
  EXPECT_EQ(parsed("https://huggingface.co/a/b/tree/main/onnx"), "b | a/b | main");
  EXPECT_THAT(parsed("a/b/../../c"), HasSubstr("expected a folder of a/b"));
}

TEST_F(ModelSpecs, AFolderWins) {
  const std::string folder = home() / "a/b";
  const std::string odd = home() / "lr=0.1@step 5";
  fs::create_directories(folder + "/c");
  fs::create_directories(odd);
  fs::create_directory_symlink(folder, "latest");
  for (const char* typed : {"a/b", "./a/b/", "~/a/b", "a/b/.", "a/b/c/..", "a/b\r"}) {
    const ModelSpec spec = parse_model_spec(typed);
    EXPECT_EQ(spec.name, "b") << typed;
    EXPECT_TRUE(spec.folder.is_absolute() && fs::equivalent(spec.folder, folder)) << typed;
    EXPECT_EQ(fetch_model(spec).path, spec.folder);
  }
  EXPECT_EQ(parsed("x=~/a/b"), "x | " + folder + " | ");
  EXPECT_EQ(parsed("lr=0.1@step 5"), "lr=0.1@step 5 | " + odd + " | ");
  EXPECT_EQ(parsed("x=lr=0.1@step 5"), "x | " + odd + " | ");
  EXPECT_EQ(parse_model_spec("latest").name, "latest");
  EXPECT_THAT(parsed("a/b@v1"), HasSubstr("has no revisions"));
}

TEST_F(ModelSpecs, MistakesAreNamed) {
  for (const char* typed : {"", " ", "x=", "=a/b", "a/b@", "a/b@../c", "a/b c", "a--b/c", "a/é", "@main",
                            "a/-b", "https://huggingface.co/", "https://huggingface.co/datasets/a/b"}) {
    EXPECT_THAT(parsed(typed), ::testing::StartsWith("invalid_argument")) << typed;
  }
  fs::create_directory("here");
  for (const char* typed : {"./gone", "/gone/away", "~/gone", "here/b/c", "./lr=0.1"}) {
    EXPECT_THAT(parsed(typed), HasSubstr("not_found: there is no folder /")) << typed;
  }
  std::ofstream("model.safetensors") << "weights";
  EXPECT_THAT(parsed("model.safetensors"), HasSubstr("name the folder"));
}

}  // namespace
}  // namespace fuseline
