# `cpack` in the build folder makes a .deb of the server, with a systemd unit that it leaves off.

# These name /usr and /etc, so `cmake --install` leaves them out.
install(FILES cmake/package/outrider.service DESTINATION lib/systemd/system
        COMPONENT service EXCLUDE_FROM_ALL)
install(FILES configs/quickstart.json DESTINATION /etc/outrider RENAME config.json
        COMPONENT service EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} outrider server /
                                 ${PROJECT_BINARY_DIR} outrider service /)
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS  # whatever the builder's umask
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PACKAGE_CONTACT "Outrider's maintainers" CACHE STRING "The maintainer of the .deb")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "server for speculative decoding of language models")
set(CPACK_PACKAGE_DESCRIPTION "Serves Hugging Face checkpoints over gRPC and the OpenAI API.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_LIST_DIR}/conffiles)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)  # to download models

set(CPACK_DEBIAN_PACKAGE_VERSION ${PROJECT_VERSION}+cpu)
if(OUTRIDER_WITH_CUDA)
  set(CPACK_DEBIAN_PACKAGE_VERSION ${PROJECT_VERSION}+cuda${CUDAToolkit_VERSION_MAJOR})
  # Not dependencies, since the toolkit is as often installed without packages.
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS
      "libcublas-${CUDAToolkit_VERSION_MAJOR}-${CUDAToolkit_VERSION_MINOR}, libnccl2")
endif()

include(CPack)
