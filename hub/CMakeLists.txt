find_package(nlohmann_json CONFIG REQUIRED)

fuseline_library(hub
  cache.cc
  files.cc
  formats.cc
  hub.cc
  progress.cc
  selection.cc
  settings.cc
  spec.cc
)
target_link_libraries(fuseline_hub PUBLIC fuseline_base PRIVATE nlohmann_json::nlohmann_json)
# These files spend their compile time on the same standard headers, and their run time waiting.
set_target_properties(fuseline_hub PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(fuseline_hub PRIVATE $<$<CONFIG:Release>:-Og>)

if(FUSELINE_DOWNLOADS)
  find_package(CURL 7.87 REQUIRED)
  find_package(OpenSSL REQUIRED COMPONENTS Crypto)
  target_sources(fuseline_hub PRIVATE checksum.cc client.cc download.cc http.cc)
  target_link_libraries(fuseline_hub PRIVATE CURL::libcurl OpenSSL::Crypto)
  target_compile_definitions(fuseline_hub PRIVATE FUSELINE_VERSION="${PROJECT_VERSION}")
else()
  target_sources(fuseline_hub PRIVATE no_download.cc)
endif()
