# `cmake --install BUILD --component sampling --prefix PREFIX` installs the sampling library, which
# other projects then find with find_package(outrider).

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/outrider)
set(header_dir ${CMAKE_INSTALL_INCLUDEDIR}/outrider)

install(TARGETS outrider_core outrider_distributed outrider_sampling EXPORT outrider
        ARCHIVE COMPONENT sampling INCLUDES DESTINATION ${header_dir})
install(EXPORT outrider NAMESPACE outrider:: FILE outrider-targets.cmake
        DESTINATION ${package_dir} COMPONENT sampling)
target_compile_features(outrider_core INTERFACE cxx_std_20)

foreach(header
    core/backend.h core/buffer.h core/cuda/device.h core/descriptor.h core/device.h core/dtype.h
    core/error.h core/matrix.h core/portable.h distributed/communicator.h distributed/shard.h
    distributed/socket.h sampling/controls.h sampling/params.h sampling/primitives.h
    sampling/sampler.h)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION ${header_dir}/${folder} COMPONENT sampling)
endforeach()

configure_file(cmake/package/outrider-config.cmake outrider-config.cmake @ONLY)
write_basic_package_version_file(outrider-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/outrider-config.cmake
              ${PROJECT_BINARY_DIR}/outrider-config-version.cmake
        DESTINATION ${package_dir} COMPONENT sampling)
