find_package(GTest REQUIRED)

add_subdirectory(support)
add_subdirectory(core)
add_subdirectory(distributed)
add_subdirectory(sampling)
add_subdirectory(engine)
add_subdirectory(server)
add_subdirectory(fuzz)
