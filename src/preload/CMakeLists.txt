# The server by which a sheaf-linger process passes on its links. Only this library runs one.
add_folder_library(drivers/linger_server)
set_target_properties(sheaf_launch sheaf_linger_server PROPERTIES POSITION_INDEPENDENT_CODE ON)

# A library for LD_PRELOAD, of these sources. It exports the libc names that it replaces, and
# nothing else.
function(add_preload_library name)
  set(target sheaf_${name})
  add_library(${target} MODULE ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME sheaf-${name} C_VISIBILITY_PRESET hidden
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  # Fortified headers would define some of those names themselves. With -fno-plt a call of libc could
  # lead through the program's own stub, whose tables a sheaf-linger process has unmapped.
  target_compile_options(${target} PRIVATE -Wconversion -ftls-model=initial-exec ${packet_path_options}
                         -U_FORTIFY_SOURCE -Wp,-U_FORTIFY_SOURCE)
  target_link_libraries(${target} PRIVATE sheaf_launch Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,now
                      LINKER:-Bsymbolic-functions
                      LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/preload.map)
endfunction()

# For `sheaf exec --link`.
file(GLOB_RECURSE preload_sources CONFIGURE_DEPENDS *.c)
list(FILTER preload_sources EXCLUDE REGEX "/(launch|local)/[^/]*$")
add_preload_library(preload ${preload_sources})
target_link_libraries(sheaf_preload PRIVATE sheaf_linger_server sheaf_stat)
target_link_options(sheaf_preload PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=free,--wrap=strerror
                    LINKER:--wrap=memmove)

# For `sheaf exec` without --link.
file(GLOB local_sources CONFIGURE_DEPENDS local/*.c calls/*.c)
add_preload_library(local ${local_sources} libc.c asan_options.c thread/signals.c
                    thread/thread.c wait/select_sets.c)
target_link_options(sheaf_local PRIVATE LINKER:--entry=relay_main)
