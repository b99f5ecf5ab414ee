# Compiler flags. They hold for Sheaf's folders only, never for a project that embeds it.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)

if(top_level)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo)
  endif()
  add_compile_options(-Wall -Wextra $<$<BOOL:${SHEAF_STRICT}>:-Werror>)
  set(conversion_warnings -Wconversion)
else()
  # The version script decides what is exported, and private names repeat from file to file.
  set(CMAKE_C_VISIBILITY_PRESET default)
  set(CMAKE_UNITY_BUILD OFF)
endif()

if(SHEAF_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
  add_link_options(-fsanitize=fuzzer-no-link)
endif()

# Link-time optimisation is decided here alone, since the static library must hold finished code.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
set(no_lto "")
set(packet_path_options "")
if(SHEAF_SANITIZE OR SHEAF_FUZZ)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
elseif(SHEAF_TSAN)
  # GCC warns that it ignores fences. Ours order memory that is shared with other processes.
  add_compile_options(-fsanitize=thread -O1 -g1 -fno-lto $<$<C_COMPILER_ID:GNU>:-Wno-tsan>)
  add_link_options(-fsanitize=thread)
elseif(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_BUILD_TYPE MATCHES ^Rel)
  # Fat objects also hold finished code, so the many test programs link quickly, with ${no_lto}.
  add_compile_options(-flto=auto -ffat-lto-objects)
  add_link_options(-flto=auto)
  set(no_lto -fno-lto)
  if(top_level)
    # A packet passes through many small functions, most of which -O2 finds too large to inline.
    set(packet_path_options --param=max-inline-insns-auto=50 --param=max-inline-insns-single=200
                            --param=inline-unit-growth=100 --param=large-function-growth=200)
    # On x86, GCC clears a struct of 100 bytes with `rep stos`, which is slower than calling libc.
    include(CheckCCompilerFlag)
    check_c_compiler_flag(-mstringop-strategy=libcall HAS_STRINGOP_STRATEGY)
    if(HAS_STRINGOP_STRATEGY)
      list(APPEND packet_path_options -mstringop-strategy=libcall)
    endif()
  endif()
else()
  add_compile_options(-fno-lto)
endif()
