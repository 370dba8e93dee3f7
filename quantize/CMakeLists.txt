find_package(PkgConfig REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

fuseline_library(quantize
  built_in_images.cc
  built_in_texts.cc
  digest.cc
  layers.cc
  measure.cc
  own_samples.cc
  plan.cc
  plan_file.cc
  planner.cc
  search.cc
  smoothing.cc
  tables.cc
)
target_include_directories(fuseline_quantize SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(fuseline_quantize PUBLIC fuseline_models PRIVATE PkgConfig::utf8proc)
# Most of these files' compile time goes to the same standard headers.
set_target_properties(fuseline_quantize PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# At -O2, GCC leaves alone the loops over weights and activations, whose lengths it does not know.
target_compile_options(fuseline_quantize PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>)
