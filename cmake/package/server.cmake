# The component `server`: the program, example configs, the API's definition the manual, and the
# notices of the outside code that is compiled into the program.

set(data_dir ${CMAKE_INSTALL_DATADIR}/outrider)

# The CUDA libraries are often in a folder that the loader does not search.
set_target_properties(outrider PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS outrider RUNTIME COMPONENT server)
install(DIRECTORY configs docker/monitoring DESTINATION ${data_dir} COMPONENT server)
install(FILES docker/kubernetes.yaml DESTINATION ${data_dir} COMPONENT server)
install(DIRECTORY proto/outrider DESTINATION ${data_dir}/proto COMPONENT server)
install(FILES README.md TYPE DOC COMPONENT server)
install(DIRECTORY docs TYPE DOC COMPONENT server)

set(notices_dir ${CMAKE_INSTALL_DOCDIR}/notices)
install(FILES ${xgrammar_dir}/LICENSE ${xgrammar_dir}/NOTICE
        DESTINATION ${notices_dir}/xgrammar COMPONENT server)
install(FILES ${xgrammar_dir}/3rdparty/dlpack/LICENSE
        DESTINATION ${notices_dir}/dlpack COMPONENT server)
# picojson's licence is the comment that opens its header.
file(READ ${xgrammar_dir}/3rdparty/picojson/picojson.h picojson LIMIT 4096)
string(FIND "${picojson}" "*/" comment_end)
string(SUBSTRING "${picojson}" 0 ${comment_end} picojson)
file(WRITE ${PROJECT_BINARY_DIR}/xgrammar/picojson/LICENSE "${picojson}*/\n")
install(FILES ${PROJECT_BINARY_DIR}/xgrammar/picojson/LICENSE
        DESTINATION ${notices_dir}/picojson COMPONENT server)
