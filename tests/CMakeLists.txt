if(WIN32)
    set(cmocka cmocka-static)
else()
    pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
    set(cmocka PkgConfig::CMOCKA)
endif()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c support/windows/*.c)
list(FILTER support_sources EXCLUDE REGEX ${NPK_OTHER_PORT})
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(test_support PUBLIC NPK_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_support PUBLIC npupack_static ${cmocka})

# tests/<folder>/test_<topic>.c becomes the test <folder>_<topic>.
file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     */test_*.c */windows/test_*.c)
list(FILTER test_sources EXCLUDE REGEX ${NPK_OTHER_PORT})
foreach(source ${test_sources})
    string(REGEX REPLACE "([^/]*).*/test_(.*)\\.c" "\\1_\\2" name ${source})
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
set_tests_properties(kernel_vectors codec_ternary_digests PROPERTIES COST 1) # long, so started first

# A folder that needs more than that brings a CMakeLists.txt of its own.
file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
if(WIN32)
    set(folders ${CMAKE_CURRENT_SOURCE_DIR}/checkasm/CMakeLists.txt) # the others serve Linux's tools
endif()
foreach(list ${folders})
    get_filename_component(folder ${list} DIRECTORY)
    add_subdirectory(${folder})
endforeach()
