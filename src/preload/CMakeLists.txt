# The server by which a sheaf-linger process passes on its links. Only this library runs one.
add_folder_library(drivers/linger_server)
set_target_properties(sheaf_launch sheaf_linger_server PROPERTIES POSITION_INDEPENDENT_CODE ON)

# The library that `sheaf exec` preloads. It exports the libc names that it replaces, and nothing
# of the stack.
file(GLOB_RECURSE preload_sources CONFIGURE_DEPENDS *.c)
list(FILTER preload_sources EXCLUDE REGEX "/launch/[^/]*$")
add_library(sheaf_preload MODULE ${preload_sources})
set_target_properties(sheaf_preload PROPERTIES OUTPUT_NAME sheaf-preload C_VISIBILITY_PRESET hidden
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Fortified headers would define some of those names themselves. With -fno-plt a call of libc could
# lead through the program's own stub, whose tables a sheaf-linger process has unmapped.
target_compile_options(sheaf_preload PRIVATE -Wconversion -ftls-model=initial-exec ${packet_path_options}
                       -U_FORTIFY_SOURCE -Wp,-U_FORTIFY_SOURCE)
target_link_libraries(sheaf_preload PRIVATE sheaf_launch sheaf_linger_server sheaf_stat
                      Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(sheaf_preload PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,now
                    LINKER:-Bsymbolic-functions
                    LINKER:--wrap=malloc,--wrap=calloc,--wrap=free,--wrap=strerror
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/preload.map)
