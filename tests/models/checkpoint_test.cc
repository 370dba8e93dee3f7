#include "models/checkpoint.h"

#include <gmock/gmock.h>

#include "tests/models/tiny_models.h"

namespace fuseline::tiny {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

Tensors two_tensors() { return {{"a", {{2, 2}, {1, -2, 0.5, 4}}}, {"b", {{3}, {5, 6, 7}}}}; }

std::string opening(const Folder& folder) {
  return outcome([&] { const Checkpoint checkpoint(folder.path()); });
}

TEST(Checkpoint, ReadsEachFloatTypeAndOutlivesItself) {
  for (const DType type : {DType::kF32, DType::kF16, DType::kBF16}) {
    const Folder folder;
    folder.write("model.safetensors", safetensors(two_tensors(), type));
    const Tensor matrix = Checkpoint(folder.path()).tensor("a", {2, 2});
    matrix.release_pages();
    EXPECT_EQ(matrix.type, type);
    EXPECT_EQ(matrix.rows, 2);
    EXPECT_THAT(matrix.floats(), ElementsAre(1, -2, 0.5, 4));
  }
}

TEST(Checkpoint, JoinsShardsAndNamesAMissingOne) {
  const Folder folder;
  folder.write("model.safetensors.index.json",
               R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})");
  folder.write("1.safetensors", safetensors({{"a", two_tensors()["a"]}}, DType::kBF16));
  EXPECT_THAT(opening(folder), AllOf(StartsWith("not_found"), HasSubstr("2.safetensors")));

  folder.write("2.safetensors", safetensors({{"b", two_tensors()["b"]}}));
  Checkpoint checkpoint(folder.path());
  EXPECT_THAT(checkpoint.tensor("a", {2, 2}).floats(), ElementsAre(1, -2, 0.5, 4));
  EXPECT_THAT(checkpoint.tensor("b", {3}).floats(), ElementsAre(5, 6, 7));
  EXPECT_EQ(checkpoint.main_type(), DType::kBF16);

  folder.write("2.safetensors", safetensors(two_tensors()));
  EXPECT_THAT(opening(folder), HasSubstr("are the same tensor"));
}

TEST(Checkpoint, KeepsShardsInsideTheFolder) {
  const Folder folder;
  folder.write("other.safetensors", safetensors(two_tensors()));
  for (const std::string& name :
       {std::string("../other.safetensors"), (folder.path() / "other.safetensors").string()}) {
    folder.write("model/model.safetensors.index.json", text(R"({{"weight_map": {{"a": "{}"}}}})", name));
    EXPECT_THAT(outcome([&] { const Checkpoint checkpoint(folder.path() / "model"); }),
                HasSubstr("must be a path inside the model's folder"));
  }
}

TEST(Checkpoint, NamesAFileThatIsCutAnywhere) {
  const Folder folder;
  const std::string whole = safetensors(two_tensors());
  for (size_t size = 0; size < whole.size(); ++size) {
    folder.write("model.safetensors", whole.substr(0, size));
    EXPECT_THAT(opening(folder), AllOf(StartsWith("data_loss"), HasSubstr("model.safetensors is damaged")))
        << size;
  }
}

TEST(Checkpoint, NamesOtherDamage) {
  const auto one = [](const std::string& shape, const std::string& offsets) {
    return safetensors(
        json({{"a", json({{"dtype", "\"F32\""}, {"shape", shape}, {"data_offsets", offsets}})}}), "1234");
  };
  const Fields files = {
      {"version https://git-lfs.example/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"},
      {"<html>Sign in to continue</html>", "declares a header"},
      {safetensors(two_tensors()) + "more", "leave a gap"},
      {safetensors("{\"a\": \xff", ""), "not valid JSON"},
      {safetensors("[1]", ""), "must be an object"},
      {one("[2]", "[0, 4]"), "tensor a is F32 [2], but has 4 bytes"},
      {one("[4294967296, 4294967296]", "[0, 0]"), "but has 0 bytes"},
      {one("[-1]", "[0, 4]"), "a.shape[0] is -1"},
      {one("[1]", "[4, 0]"), "a.data_offsets[1] is 0"},
      {one("[1]", "[0]"), "must be two numbers"},
  };
  const Folder folder;
  for (const auto& [bytes, cause] : files) {
    folder.write("model.safetensors", bytes);
    EXPECT_THAT(opening(folder),
                AllOf(StartsWith("data_loss"), HasSubstr("model.safetensors"), HasSubstr(cause)));
  }
}

TEST(Checkpoint, PrefersSafetensorsToAPickle) {
  const Folder folder;
  EXPECT_THAT(opening(folder), AllOf(StartsWith("not_found"), HasSubstr("neither model.safetensors")));
  folder.write("pytorch_model.bin", "PK");
  EXPECT_THAT(opening(folder), AllOf(StartsWith("data_loss"), HasSubstr("pytorch_model.bin is damaged")));
  folder.write("model.safetensors", safetensors("{}", ""));
  EXPECT_EQ(opening(folder), "ok");
}

TEST(Checkpoint, AllowsIntegerBuffersButNotIntegerWeights) {
  const Folder folder;
  folder.write("model.safetensors",
               safetensors(R"({"ids": {"dtype": "I64", "shape": [1], "data_offsets": [0, 8]}})", "12345678"));
  Checkpoint checkpoint(folder.path());
  EXPECT_EQ(outcome([&] { checkpoint.require_all_read(""); }), "ok");
  EXPECT_THAT(outcome([&] { checkpoint.tensor("ids", {1}); }),
              AllOf(StartsWith("unsupported"), HasSubstr("tensor ids is I64")));
}

}  // namespace
}  // namespace fuseline::tiny
