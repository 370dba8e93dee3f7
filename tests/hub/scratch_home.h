#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

namespace fuseline {

// Runs a test in an empty folder, with no variable set but HOME, which names that folder.
class ScratchHome : public ::testing::Test {
 protected:
  void SetUp() override {
    std::string folder = std::filesystem::temp_directory_path() / "fuseline-XXXXXX";
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
    home_ = std::filesystem::canonical(folder);
    std::filesystem::current_path(home_);
    for (char** entry = environ; *entry != nullptr; ++entry) variables_.emplace_back(*entry);
    clearenv();
    set("HOME", home_);
  }

  void TearDown() override {
    clearenv();
    for (const std::string& entry : variables_) {
      set(entry.substr(0, entry.find('=')), entry.substr(entry.find('=') + 1));
    }
    std::filesystem::current_path(started_in_);
    std::filesystem::remove_all(home_);
  }

  const std::filesystem::path& home() const { return home_; }
  static void set(const std::string& name, const std::string& value) {
    setenv(name.c_str(), value.c_str(), 1);
  }

 private:
  std::filesystem::path started_in_ = std::filesystem::current_path();
  std::filesystem::path home_;
  std::vector<std::string> variables_;
};

}  // namespace fuseline
