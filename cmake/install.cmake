# Installs the programs, and the libraries with a CMake package. `cpack` makes a .deb and a tarball.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/poolserve)
set(include_dir ${CMAKE_INSTALL_INCLUDEDIR}/poolserve)

# Exports poolserve::COMPONENT, with those of this project's libraries that it links and that no
# earlier component has exported.
function(poolserve_export component)
  set(pending poolserve_${component})
  while(pending)
    list(POP_FRONT pending target)
    get_target_property(exported ${target} EXPORT_NAME)
    if(NOT exported)
      string(REPLACE "poolserve_" "" name ${target})
      set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
      install(TARGETS ${target} EXPORT ${component} INCLUDES DESTINATION ${include_dir})
      get_target_property(libraries ${target} INTERFACE_LINK_LIBRARIES)
      string(REGEX MATCHALL "poolserve_[a-z_]+" ours "${libraries}")
      list(APPEND pending ${ours})
    endif()
  endwhile()
  install(EXPORT ${component} NAMESPACE poolserve:: DESTINATION ${package_dir})
endfunction()

poolserve_export(engine)
install(DIRECTORY engine DESTINATION ${include_dir} FILES_MATCHING PATTERN *.h)
install(DIRECTORY kernels/core DESTINATION ${include_dir}/kernels FILES_MATCHING PATTERN *.h)
install(FILES kernels/cpu/cpu_backend.h DESTINATION ${include_dir}/kernels/cpu)

if(TARGET poolserve_opencl)
  poolserve_export(opencl)
  install(FILES kernels/opencl/opencl_backend.h DESTINATION ${include_dir}/kernels/opencl)
endif()
if(TARGET poolserve_client)
  poolserve_export(client)
  install(DIRECTORY clients/cpp DESTINATION ${include_dir}/clients FILES_MATCHING PATTERN *.h)
  install(FILES formats/held_tensor.h formats/json.h formats/npy.h formats/token.h
          DESTINATION ${include_dir}/formats)
  install(DIRECTORY proto/poolserve ${PROJECT_BINARY_DIR}/proto/poolserve DESTINATION ${include_dir}
          FILES_MATCHING PATTERN *.proto PATTERN *.h)
endif()
if(TARGET poolserve)
  install(TARGETS poolserve poolctl)
endif()

if(Protobuf_DIR)
  set(protobuf_mode CONFIG)
endif()
configure_file(cmake/poolserve-config.cmake.in poolserve-config.cmake @ONLY)
write_basic_package_version_file(poolserve-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/poolserve-config.cmake
              ${PROJECT_BINARY_DIR}/poolserve-config-version.cmake DESTINATION ${package_dir})
install(FILES LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(DIRECTORY examples/models DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The poolserve project")
set(CPACK_PACKAGE_FILE_NAME poolserve-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The server, poolctl, and the C++ client and engine libraries.")
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libabsl-dev, libgrpc++-dev, libhwy-dev, libprotobuf-dev")
include(CPack)
