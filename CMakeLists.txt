cmake_minimum_required(VERSION 3.18)
project(sheaf VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Zero-copy TCP/IP stack for user space")

# Inside another project, Sheaf is the library alone, built with that project's flags.
string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)

option(SHEAF_PROGRAMS "Build the command, and all else but the library and the tests" ${top_level})
option(SHEAF_TESTS "Build the tests (need cmocka and libpcap)" ${top_level})
option(SHEAF_INSTALL "Install what is built" ${top_level})
option(SHEAF_XEN "Give the command its xen- links, if Xen's libraries are found" ON)
option(SHEAF_STRICT "Treat warnings as errors" OFF)
option(SHEAF_SANITIZE "Build with ASan and UBSan" OFF)
option(SHEAF_FUZZ "Build the fuzzers, with Clang; implies SHEAF_SANITIZE" OFF)

include(cmake/flags.cmake)
include(cmake/library.cmake)
if(SHEAF_INSTALL OR SHEAF_PROGRAMS)
  include(GNUInstallDirs)
endif()
if(SHEAF_TESTS)
  enable_testing()
endif()

# What `make` builds and `make install` installs.
add_custom_target(sheaf_product)
add_dependencies(sheaf_product libsheaf_static libsheaf_shared)

if(SHEAF_PROGRAMS)
  add_subdirectory(src)
  add_subdirectory(man)
  add_dependencies(sheaf_product sheaf sheaf_preload man)
  add_subdirectory(examples)
  add_subdirectory(bench EXCLUDE_FROM_ALL)
endif()
if(SHEAF_TESTS)
  add_subdirectory(tests)
  add_subdirectory(fuzz)
endif()
if(SHEAF_INSTALL)
  include(cmake/install.cmake)
endif()
