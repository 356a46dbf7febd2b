# A sanitizer has its own allocator, which the shim cannot stand in front of.
if(NOT NPK_SANITIZE)
    add_library(fault_shim MODULE shim.c)
    set_target_properties(fault_shim PROPERTIES C_VISIBILITY_PRESET default
                                                LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
    target_compile_options(fault_shim PRIVATE -U_FORTIFY_SOURCE)
    target_link_libraries(fault_shim PRIVATE ${CMAKE_DL_LIBS})

    add_library(windows_renames MODULE windows_renames.c)
    set_target_properties(windows_renames PROPERTIES C_VISIBILITY_PRESET default
                                                     LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
