# The command. All but main() is a library, so that tests and fuzzers can link its parts.
add_folder_library(cli sheaf_launch sheaf_daemon sheaf_iperf sheaf_netcat sheaf_switch)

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
