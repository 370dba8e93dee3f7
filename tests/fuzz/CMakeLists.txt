find_package(JPEG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

# The soak sends these too.
add_library(example_calls STATIC example_calls.cc small_jpeg.cc)
target_link_libraries(example_calls
  PUBLIC fuseline_proto tiny_models
  PRIVATE JPEG::JPEG absl::strings
)

add_library(fuzz_targets STATIC jpeg.cc request.cc tokenizer.cc tokenizer_folders.cc weight_file.cc)
target_link_libraries(fuzz_targets PRIVATE example_calls fuseline_http nlohmann_json::nlohmann_json absl::strings)

foreach(library example_calls fuzz_targets)
  set_target_properties(${library} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${library} PRIVATE $<$<CONFIG:Release>:-O0>)
  use_standard_headers(${library})
endforeach()

fuseline_test(fuzz SOURCES replay_test.cc LIBRARIES fuzz_targets tiny_models)

# Every build can compile it, but only one with FUSELINE_SANITIZER=fuzzer has a libFuzzer to link it with.
add_library(fuzzer_main OBJECT EXCLUDE_FROM_ALL fuzzer.cc)
target_link_libraries(fuzzer_main PUBLIC fuzz_targets fuseline_base)
if(FUSELINE_SANITIZER STREQUAL "fuzzer")
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=lib/linux/libclang_rt.fuzzer_no_main-x86_64.a
    OUTPUT_VARIABLE libfuzzer OUTPUT_STRIP_TRAILING_WHITESPACE)
  add_executable(fuzzer)
  target_link_libraries(fuzzer PRIVATE fuzzer_main ${libfuzzer})
  # The coverage of the harness would only distract.
  foreach(library example_calls fuzz_targets fuzzer_main tiny_models)
    target_compile_options(${library} PRIVATE -fno-sanitize=fuzzer-no-link)
  endforeach()
endif()
