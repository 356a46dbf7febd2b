# The module's own library holds the C library and the program's commands.
add_library(npupack_python MODULE commands.c tiles.c $<TARGET_OBJECTS:npupack_objects>)
target_link_libraries(npupack_python PRIVATE cli_objects npupack_static)
set_target_properties(npupack_python PROPERTIES PREFIX lib LIBRARY_OUTPUT_DIRECTORY npupack)

if(SKBUILD)
    install(TARGETS npupack_python DESTINATION npupack COMPONENT python)
    install(TARGETS npu-pack DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
else()
    # So the tests can import the package from this folder of the build.
    add_custom_target(python_package ALL ${CMAKE_COMMAND} -E copy_directory
                      ${CMAKE_CURRENT_SOURCE_DIR}/npupack npupack)
endif()
