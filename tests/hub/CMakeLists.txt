add_executable(hub_fetch hub_fetch.cc)
target_link_libraries(hub_fetch PRIVATE fuseline_hub)
