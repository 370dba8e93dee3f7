fuseline_test(hub
  SOURCES
    settings_test.cc
    spec_test.cc
  LIBRARIES fuseline_hub
)

if(FUSELINE_DOWNLOADS)
  add_executable(hub_fetch hub_fetch.cc)
  target_link_libraries(hub_fetch PRIVATE fuseline_hub)
endif()
