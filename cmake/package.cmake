# What `cmake --install` and `cpack` take from a build.

include(GNUInstallDirs)

include(cmake/package/sampling.cmake)
include(cmake/package/server.cmake)
include(cmake/package/deb.cmake)
