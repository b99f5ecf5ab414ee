# The command. All but main() is a library, so that tests and fuzzers can link its parts.
find_package(Threads REQUIRED)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS *.c ../capture/*.c ../netns/*.c ../sandbox/*.c)
list(FILTER cli_sources EXCLUDE REGEX "/main\\.c$")
add_library(sheaf_cli STATIC ${cli_sources} ../preload/frame/vet.c)
target_include_directories(sheaf_cli PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(sheaf_cli PUBLIC _GNU_SOURCE)
target_compile_options(sheaf_cli PRIVATE -Wconversion)
target_link_libraries(sheaf_cli PUBLIC sheaf_gateway sheaf_stat jansson seccomp Threads::Threads m)

target_link_libraries(sheaf_cli PUBLIC ${CMAKE_DL_LIBS})

# For a library that `source` loads on first use, by the name that linking it would have recorded.
function(load_on_use name source)
  string(TOUPPER ${name} upper)
  find_library(${upper}_LIBRARY ${name} REQUIRED)
  set(library ${${upper}_LIBRARY})
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${library} OUTPUT_VARIABLE headers)
  if(NOT headers MATCHES "SONAME +([^ \n]+)")
    message(FATAL_ERROR "${library} is not a shared library; set ${upper}_LIBRARY to one")
  endif()
  set_property(SOURCE ${source} APPEND PROPERTY
               COMPILE_DEFINITIONS LIB${upper}_SONAME="${CMAKE_MATCH_1}")
endfunction()

load_on_use(pcap ../capture/format.c)

find_file(XEN_HEADER xengnttab.h)
if(SHEAF_XEN AND XEN_HEADER)
  file(GLOB xen_sources CONFIGURE_DEPENDS ../drivers/xen/*.c)
  list(FILTER xen_sources EXCLUDE REGEX "/absent\\.c$")
  target_sources(sheaf_cli PRIVATE ${xen_sources})
  foreach(name xenstore xenevtchn xengnttab)
    load_on_use(${name} ../drivers/xen/system.c)
  endforeach()
else()
  target_sources(sheaf_cli PRIVATE ../drivers/xen/absent.c)
endif()

file(RELATIVE_PATH preload_folder ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/sheaf)
set_property(SOURCE exec/exec.c APPEND PROPERTY
             COMPILE_DEFINITIONS PRELOAD_FOLDER_FROM_COMMAND="${preload_folder}")

add_executable(sheaf main.c)
target_link_libraries(sheaf PRIVATE sheaf_cli)
set_target_properties(sheaf PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Under these names the command is a drop-in. They have a folder of their own, to shadow nothing.
add_custom_command(TARGET sheaf POST_BUILD WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
                   COMMAND ${CMAKE_COMMAND} -E make_directory compat
                   COMMAND ${CMAKE_COMMAND} -E create_symlink ../sheaf compat/slirp4netns
                   COMMAND ${CMAKE_COMMAND} -E create_symlink ../sheaf compat/pasta)
