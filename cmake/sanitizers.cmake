# FUSELINE_SANITIZER: instrumented builds, for ./dev sanitize and ./dev fuzz. See docs/testing.md.

if(FUSELINE_SANITIZER STREQUAL "address")
  set(instruments -fsanitize=address,undefined)
elseif(FUSELINE_SANITIZER STREQUAL "thread")
  set(instruments -fsanitize=thread)
elseif(FUSELINE_SANITIZER STREQUAL "fuzzer")
  set(instruments -fsanitize=address,undefined,fuzzer-no-link)
else()
  message(FATAL_ERROR "FUSELINE_SANITIZER must be address, thread or fuzzer, not ${FUSELINE_SANITIZER}")
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "FUSELINE_SANITIZER needs Clang, not ${CMAKE_CXX_COMPILER_ID}; use ./dev sanitize")
endif()

# Tests spend less time running than compiling, and fuzzers more.
set(CMAKE_BUILD_TYPE Sanitize)
add_compile_options($<IF:$<STREQUAL:${FUSELINE_SANITIZER},fuzzer>,-O1,-O0> -gline-tables-only)
add_compile_options(${instruments} -fno-sanitize-recover=all)
add_link_options(${instruments})
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
# An index past the end of a vector or a view is caught even where the memory is valid.
add_compile_definitions(_GLIBCXX_ASSERTIONS)

# The packaged Abseil, Protobuf and gRPC were built by GCC, with NDEBUG and no sanitizer. Their headers must
# come to the same names and layouts here.
add_compile_definitions(NDEBUG NDEBUG_SANITIZER)
add_compile_options(-fclang-abi-compat=17)

# Half of the time for a file goes to the standard headers, so they are compiled once.
if(NOT FUSELINE_SANITIZER STREQUAL "fuzzer")
  add_compile_options(-pthread)
  file(CONFIGURE OUTPUT standard_headers.cc CONTENT "")
  add_library(standard_headers OBJECT ${PROJECT_BINARY_DIR}/standard_headers.cc)
  target_precompile_headers(standard_headers PRIVATE
    <algorithm> <chrono> <condition_variable> <deque> <filesystem> <format> <fstream> <functional> <future> <map>
    <memory> <optional> <random> <ranges> <set> <thread> <unordered_map> <variant> <vector>)
endif()
