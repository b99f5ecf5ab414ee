# The library, in three forms:
#   libsheaf_shared  sheaf::sheaf   exports only sheaf_ names
#   libsheaf_static  sheaf::static  likewise
#   libsheaf                        has its private names too, for the project's own programs

# The core is plain C11. Only the rest sees Linux.
set(core_folders base buf wire link net forward sockbuf tcp udp stack)
list(TRANSFORM core_folders REPLACE ".+" "src/\\0/*.c" OUTPUT_VARIABLE core_patterns)
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS ${core_patterns})
file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS src/os/*.c src/event/*.c src/drivers/*.c
     src/config/*.c)
list(FILTER host_sources EXCLUDE REGEX "/drivers/(xen|linger_server)/[^/]*$")
set_source_files_properties(${host_sources} PROPERTIES COMPILE_DEFINITIONS _GNU_SOURCE)
add_library(sheaf_objects OBJECT EXCLUDE_FROM_ALL ${core_sources} ${host_sources})
set_target_properties(sheaf_objects PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(sheaf_objects BEFORE PRIVATE include src)
target_compile_options(sheaf_objects PRIVATE ${conversion_warnings} ${packet_path_options}
                       -fno-semantic-interposition)

add_library(libsheaf STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:sheaf_objects>)
set_target_properties(libsheaf PROPERTIES OUTPUT_NAME sheaf-private)
target_include_directories(libsheaf PUBLIC include)

set(version_script ${PROJECT_SOURCE_DIR}/src/libsheaf.map)
add_library(libsheaf_shared SHARED $<TARGET_OBJECTS:sheaf_objects>)
set_target_properties(libsheaf_shared PROPERTIES EXPORT_NAME sheaf VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${version_script})
target_link_options(libsheaf_shared PRIVATE "LINKER:--version-script=${version_script}")
add_library(sheaf::sheaf ALIAS libsheaf_shared)

# An archive has no version script. Its objects are linked into one, whose private names can then
# be made local: tcp_input is also lwIP's. Names with a dot are the optimiser's.
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  separate_arguments(c_flags UNIX_COMMAND "${CMAKE_C_COMPILER_ARG1} ${CMAKE_C_FLAGS}")
  set(link_into_one ${CMAKE_C_COMPILER} ${c_flags} -r -nostdlib -flto=auto -flinker-output=nolto-rel)
else()
  set(link_into_one ${CMAKE_LINKER} -r)
endif()
add_custom_command(
  OUTPUT sheaf.o
  COMMAND ${link_into_one} -o sheaf.o $<TARGET_OBJECTS:sheaf_objects>
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=!*.* --keep-global-symbol=sheaf_*
          sheaf.o
  DEPENDS sheaf_objects $<TARGET_OBJECTS:sheaf_objects>
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(libsheaf_static STATIC ${PROJECT_BINARY_DIR}/sheaf.o)
set_target_properties(libsheaf_static PROPERTIES EXPORT_NAME static LINKER_LANGUAGE C)
add_library(sheaf::static ALIAS libsheaf_static)

foreach(target libsheaf_shared libsheaf_static)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME sheaf)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  if(NOT SHEAF_INSTALL)
    # Only one that is linked gets built.
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endforeach()
