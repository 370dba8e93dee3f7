#include "hub/settings.h"

#include <gtest/gtest.h>

#include <fstream>

#include "tests/hub/scratch_home.h"

namespace fuseline {
namespace {

using Settings = ScratchHome;

HubSettings current() { return HubSettings::from_environment(); }

TEST_F(Settings, EachCacheVariableOverridesTheLast) {
  EXPECT_EQ(current().cache, home() / ".cache/huggingface/hub");
  set("XDG_CACHE_HOME", "/xdg");
  EXPECT_EQ(current().cache, "/xdg/huggingface/hub");
  set("HF_HOME", "~/hf");
  EXPECT_EQ(current().cache, home() / "hf/hub");
  set("HUGGINGFACE_HUB_CACHE", "relative");
  EXPECT_EQ(current().cache, home() / "relative");
  set("HF_HUB_CACHE", "${XDG_CACHE_HOME}$XDG_CACHE_HOME/$UNSET/$");
  EXPECT_EQ(current().cache, "/xdg/xdg/$UNSET/$");
  set("HF_HUB_CACHE", "");
  EXPECT_EQ(current().cache, home() / "relative");
}

TEST_F(Settings, TheTokenComesFromAVariableOrAFile) {
  EXPECT_EQ(current().token, "");
  set("HF_HOME", home());
  std::ofstream("token") << "\xef\xbb\xbf hf_saved\r\n";
  EXPECT_EQ(current().token, "hf_saved");
  std::ofstream("secret") << "hf_mounted";
  set("HF_TOKEN_PATH", "~/secret");
  EXPECT_EQ(current().token, "hf_mounted");
  set("HF_TOKEN", "hf_set\r\nmore");
  EXPECT_EQ(current().token, "hf_setmore");
  set("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
  EXPECT_EQ(current().token, "");
}

TEST_F(Settings, Offline) {
  for (const char* value : {"1", "true", "YES", "On"}) {
    set("HF_HUB_OFFLINE", value);
    EXPECT_TRUE(current().offline) << value;
  }
  for (const char* value : {"0", "false", ""}) {
    set("HF_HUB_OFFLINE", value);
    EXPECT_FALSE(current().offline) << value;
  }
}

TEST_F(Settings, Endpoint) {
  EXPECT_EQ(current().endpoint, "https://huggingface.co");
  set("HF_ENDPOINT", "http://mirror.example/hf//");
  EXPECT_EQ(current().endpoint, "http://mirror.example/hf");
  set("HF_ENDPOINT", "mirror.example");
  EXPECT_EQ(current().endpoint, "https://mirror.example");
}

}  // namespace
}  // namespace fuseline
