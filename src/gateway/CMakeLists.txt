# The gateway. It is part of the command, so that the library needs libc alone.
file(GLOB_RECURSE gateway_sources CONFIGURE_DEPENDS *.c)
add_library(sheaf_gateway STATIC ${gateway_sources})
target_include_directories(sheaf_gateway PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(sheaf_gateway PUBLIC _GNU_SOURCE)
target_compile_options(sheaf_gateway PRIVATE -Wconversion)
target_link_libraries(sheaf_gateway PUBLIC libsheaf sheaf_netlink sheaf_stat jansson)
