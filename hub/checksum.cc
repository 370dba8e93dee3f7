#include "hub/checksum.h"

#include <openssl/evp.h>

#include <array>
#include <fstream>
#include <memory>
#include <vector>

#include "base/status.h"

namespace fuseline::hub {

bool matches_checksum(const fs::path& path, const RemoteFile& file, const std::stop_token& stop) {
  if (size_of_file(path) != file.size) return false;

  const bool git_blob = file.lfs_sha256.empty();
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!context || EVP_DigestInit_ex(context.get(), git_blob ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
    fail(Code::kInternal, "OpenSSL offers no {} to verify {}", git_blob ? "SHA-1" : "SHA-256", path.string());
  }
  if (git_blob) {
    const std::string header = text("blob {}", file.size);
    EVP_DigestUpdate(context.get(), header.c_str(), header.size() + 1);  // git hashes the terminator too.
  }

  std::ifstream in(path, std::ios::binary);
  std::vector<char> buffer(size_t{1} << 20);
  while (in.read(buffer.data(), std::ssize(buffer)) || in.gcount() > 0) {
    throw_if_stopped(stop);
    EVP_DigestUpdate(context.get(), buffer.data(), in.gcount());
  }

  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  EVP_DigestFinal_ex(context.get(), digest.data(), &length);
  std::string hex;
  for (unsigned i = 0; i < length; ++i) hex += text("{:02x}", digest[i]);
  return hex == file.checksum();
}

}  // namespace fuseline::hub
