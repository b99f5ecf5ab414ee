# What is installed, but for the man pages, which man/ installs. The tree may be moved as a whole.
include(CMakePackageConfigHelpers)

install(TARGETS libsheaf_shared libsheaf_static EXPORT sheaf
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/sheaf TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/sheaf)
install(EXPORT sheaf NAMESPACE sheaf:: FILE sheaf-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(sheaf-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES packaging/sheaf-config.cmake ${PROJECT_BINARY_DIR}/sheaf-config-version.cmake
        DESTINATION ${package_folder})

# Folders below the prefix are given through it, so that pkg-config can move them.
foreach(folder LIBDIR INCLUDEDIR)
  set(pc_${folder} ${CMAKE_INSTALL_${folder}})
  if(NOT IS_ABSOLUTE ${pc_${folder}})
    string(PREPEND pc_${folder} "\${prefix}/")
  endif()
endforeach()
string(REPLACE " " "\\ " pc_prefix "${CMAKE_INSTALL_PREFIX}")
configure_file(packaging/sheaf.pc.in sheaf.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/sheaf.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(SHEAF_PROGRAMS)
  install(TARGETS sheaf)
  if(TARGET sheaf_preload)
    install(TARGETS sheaf_preload sheaf_local DESTINATION ${CMAKE_INSTALL_LIBDIR}/sheaf)
  endif()

  # The stand-ins are links to the command, in a folder that is on nobody's PATH.
  set(compat ${CMAKE_INSTALL_LIBEXECDIR}/sheaf/compat)
  set(links ${PROJECT_BINARY_DIR}/CMakeFiles/installed-links)
  file(MAKE_DIRECTORY ${links})
  file(RELATIVE_PATH command ${CMAKE_INSTALL_FULL_LIBEXECDIR}/sheaf/compat
       ${CMAKE_INSTALL_FULL_BINDIR}/sheaf)
  foreach(name slirp4netns pasta)
    file(CREATE_LINK ${command} ${links}/${name} SYMBOLIC)
    install(FILES ${links}/${name} DESTINATION ${compat})
  endforeach()

  install(FILES packaging/completion.bash RENAME sheaf
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endif()
