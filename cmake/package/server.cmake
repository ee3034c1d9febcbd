# The component `server`: the program, example configs, the API's definition and the manual.

set(data_dir ${CMAKE_INSTALL_DATADIR}/outrider)

# The CUDA libraries are often in a folder that the loader does not search.
set_target_properties(outrider PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS outrider RUNTIME COMPONENT server)
install(DIRECTORY configs docker/monitoring DESTINATION ${data_dir} COMPONENT server)
install(DIRECTORY proto/outrider DESTINATION ${data_dir}/proto COMPONENT server)
install(FILES README.md TYPE DOC COMPONENT server)
install(DIRECTORY docs TYPE DOC COMPONENT server)
