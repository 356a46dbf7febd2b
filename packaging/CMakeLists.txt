# What `cmake --install` and the packages hold. All of it can be moved to another prefix.
include(CMakePackageConfigHelpers)

set(cmake_dir ${CMAKE_INSTALL_LIBDIR}/cmake/npupack)
install(TARGETS npu-pack)
install(TARGETS npupack npupack_static EXPORT npupack INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/npupack TYPE INCLUDE)
install(EXPORT npupack NAMESPACE npupack:: FILE npupack-config.cmake DESTINATION ${cmake_dir})
write_basic_package_version_file(npupack-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/npupack-config-version.cmake DESTINATION ${cmake_dir})

file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pc_to_prefix ${pc_to_prefix})
file(RELATIVE_PATH prefix_to_include ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN NPK_PRIVATE_LIBRARIES " " private_libraries)
configure_file(npupack.pc.in npupack.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/npupack.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC RENAME copyright)
install(FILES ${PROJECT_SOURCE_DIR}/README.md TYPE DOC OPTIONAL)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples TYPE DOC OPTIONAL)

if(NOT CMAKE_CROSSCOMPILING)
    add_executable(print-manual manual.c)
    target_link_libraries(print-manual PRIVATE cli_objects npupack_static)
    set(manual ${CMAKE_CURRENT_BINARY_DIR}/manual)
    add_custom_command(
        OUTPUT ${manual}/_npu-pack
        COMMAND ${CMAKE_COMMAND} -E rm -rf ${manual}
        COMMAND ${CMAKE_COMMAND} -E make_directory ${manual}/man1
        COMMAND print-manual ${manual}
        COMMAND gzip -9nr ${manual}/man1
        DEPENDS print-manual
        COMMENT "Making man pages and completions" VERBATIM)
    add_custom_target(manual ALL DEPENDS ${manual}/_npu-pack)
    add_dependencies(product manual)
    install(DIRECTORY ${manual}/man1 TYPE MAN)
    install(FILES ${manual}/npu-pack.bash RENAME npu-pack
            DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
    # Debian's zsh looks in one folder under /usr, and in the usual one under /usr/local.
    install(CODE "
        set(folder site-functions)
        if(CMAKE_INSTALL_PREFIX MATCHES \"/usr$\" AND EXISTS /etc/debian_version)
            set(folder vendor-completions)
        endif()
        file(INSTALL \"${manual}/_npu-pack\"
             DESTINATION \"\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_DATADIR}/zsh/\${folder}\")")
else()
    message(STATUS "No man pages or completions: they need a program that runs here")
endif()

set(tarball npu-pack-${PROJECT_VERSION})
if(EXISTS ${PROJECT_SOURCE_DIR}/.git)
    add_custom_target(tarball
        git archive --prefix=${tarball}/ -o ${PROJECT_BINARY_DIR}/${tarball}.tar.gz HEAD
        WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMENT "Making ${tarball}.tar.gz from HEAD" VERBATIM)
else()
    add_custom_target(tarball COMMENT "No source tarball: this is not a git checkout")
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The npu-pack developers")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "Converts GGUF, safetensors and Ryzen AI models to Q4NX containers and
ternary streams, and checks the result without an NPU. Holds the program,
the C library and its headers.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
include(CPack)
