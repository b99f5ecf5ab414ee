# Each FOLDER/test_NAME.c is one cmocka program, linked with the other C files of its folder
# and with the library of src/FOLDER.
# Without SHEAF_PROGRAMS there are only the core's tests and the simulator.
add_compile_options(${no_lto})
add_link_options(${no_lto})

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(test_support PUBLIC _GNU_SOURCE)
target_link_libraries(test_support PUBLIC libsheaf cmocka m)

file(GLOB_RECURSE programs CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.c)
foreach(program ${programs})
  get_filename_component(folder ${program} DIRECTORY)
  string(REPLACE / _ group ${folder})
  if(NOT SHEAF_PROGRAMS AND NOT folder IN_LIST core_folders AND NOT folder STREQUAL sim)
    continue()
  endif()
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    if(NOT ${group}_added)
      set(${group}_added ON)
      add_subdirectory(${folder})
    endif()
    continue()
  endif()
  file(GLOB fixtures CONFIGURE_DEPENDS ${folder}/*.c)
  list(FILTER fixtures EXCLUDE REGEX "/test_[^/]*$")
  if(fixtures AND NOT TARGET ${group}_fixtures)
    add_library(${group}_fixtures STATIC ${fixtures})
    target_link_libraries(${group}_fixtures PUBLIC test_support)
    set_property(GLOBAL APPEND PROPERTY SHEAF_FIXTURES ${folder})
  endif()
  string(REGEX REPLACE ".*/test_(.*)\\.c" "test_${group}_\\1" name ${program})
  add_executable(${name} ${program})
  string(REGEX MATCH "^[^/]+" top ${folder})
  target_link_libraries(${name} $<TARGET_NAME_IF_EXISTS:${group}_fixtures> test_support
                        $<TARGET_NAME_IF_EXISTS:sheaf_${top}>)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

if(NOT SHEAF_PROGRAMS)
  return()
endif()

# System tests preload these, also into programs that have no sanitizer.
foreach(shim hurry small_buffers)
  add_library(${shim} MODULE system/${shim}.c)
  target_compile_definitions(${shim} PRIVATE _GNU_SOURCE)
  target_compile_options(${shim} PRIVATE -fno-sanitize=all -fvisibility=default)
  target_link_options(${shim} PRIVATE -fno-sanitize=all)
endforeach()

add_library(early_malloc MODULE system/early_malloc.c)
target_compile_options(early_malloc PRIVATE -fno-sanitize=all)
target_link_options(early_malloc PRIVATE -fno-sanitize=all LINKER:-z,initfirst)

# POSIX AIO, which system tests run with and without `sheaf exec`.
file(GLOB aio_sources CONFIGURE_DEPENDS preload/aio/*.c)
add_executable(aio_cases ${aio_sources})
target_link_libraries(aio_cases test_support)
add_executable(aio_sender preload/aio_sender.c)
target_compile_definitions(aio_sender PRIVATE _GNU_SOURCE)

add_executable(interruptions preload/interruptions.c)
target_compile_definitions(interruptions PRIVATE _GNU_SOURCE)
target_link_libraries(interruptions PRIVATE pthread)

file(GLOB public_headers ${PROJECT_SOURCE_DIR}/include/sheaf/*.h)
add_test(NAME exports COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/exports.sh
         $<TARGET_FILE:libsheaf_shared> ${public_headers})

# System tests run these under `sheaf exec`.
file(GLOB differential_sources CONFIGURE_DEPENDS preload/differential/*.c)
add_executable(differential ${differential_sources})
target_link_libraries(differential test_support)
file(GLOB socket_case_sources CONFIGURE_DEPENDS preload/sockets/*.c)
add_executable(socket_cases ${socket_case_sources})
target_link_libraries(socket_cases test_support pthread)
add_executable(crash_while_writing preload/crash_while_writing.c)
target_compile_definitions(crash_while_writing PRIVATE _GNU_SOURCE)
target_link_libraries(crash_while_writing PRIVATE pthread)
add_executable(exit_while_writing preload/exit_while_writing.c)
target_compile_definitions(exit_while_writing PRIVATE _GNU_SOURCE)
target_link_libraries(exit_while_writing PRIVATE pthread)

# It makes the calls that a system test tells it to. The static one cannot load any library.
file(GLOB agent_sources CONFIGURE_DEPENDS preload/agent/*.c)
foreach(agent agent static_agent)
  add_executable(${agent} ${agent_sources})
  target_compile_definitions(${agent} PRIVATE _GNU_SOURCE)
  target_compile_options(${agent} PRIVATE -O2 -fno-sanitize=all)
  target_link_options(${agent} PRIVATE -fno-sanitize=all)
endforeach()
target_link_options(static_agent PRIVATE -static)

file(GLOB traffic_sources CONFIGURE_DEPENDS preload/local/*.c)
add_executable(local_traffic ${traffic_sources})
target_compile_definitions(local_traffic PRIVATE _GNU_SOURCE)
target_link_libraries(local_traffic PRIVATE pthread)
