# The zip: the program, and beside it the DLL with its import library and headers.
set_target_properties(npupack PROPERTIES PREFIX "")
install(TARGETS npu-pack npupack RUNTIME DESTINATION . ARCHIVE DESTINATION lib)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/docs
                  ${NPK_WINDOWS_LIBRARIES}/licences DESTINATION .)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION .)
install(FILES /usr/share/doc/mingw-w64-common/copyright DESTINATION licences RENAME mingw-w64.txt
        OPTIONAL)

set(CPACK_GENERATOR ZIP)
set(CPACK_SYSTEM_NAME windows-x64)
set(CPACK_STRIP_FILES ON)
include(CPack)
