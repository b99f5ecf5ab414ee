# The library that `sheaf exec` preloads. It exports the libc names that it stands in for, and
# nothing of the stack.
find_package(Threads REQUIRED)

file(GLOB_RECURSE preload_sources CONFIGURE_DEPENDS *.c)
add_library(sheaf_preload MODULE ${preload_sources})
set_target_properties(sheaf_preload PROPERTIES OUTPUT_NAME sheaf-preload C_VISIBILITY_PRESET hidden
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(sheaf_preload PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(sheaf_preload PRIVATE _GNU_SOURCE)
# Fortified headers would define some of those names themselves. With -fno-plt a call of libc could
# lead through the program's own stub, which a lingering process has unmapped the tables for.
target_compile_options(sheaf_preload PRIVATE -Wconversion -ftls-model=initial-exec ${packet_path_options}
                       -U_FORTIFY_SOURCE -Wp,-U_FORTIFY_SOURCE)
target_link_libraries(sheaf_preload PRIVATE sheaf_stat Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(sheaf_preload PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,now
                    LINKER:-Bsymbolic-functions
                    LINKER:--wrap=malloc,--wrap=calloc,--wrap=free,--wrap=strerror
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/preload.map)
