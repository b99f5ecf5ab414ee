# Netlink, for the gateway and netns. It is no part of libsheaf, which needs libc alone.
add_library(sheaf_netlink STATIC host_routes.c netlink.c)
target_include_directories(sheaf_netlink PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(sheaf_netlink PUBLIC _GNU_SOURCE)
target_compile_options(sheaf_netlink PRIVATE -Wconversion)
target_link_libraries(sheaf_netlink PUBLIC libsheaf mnl)
