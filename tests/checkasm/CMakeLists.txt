# Every C file here is part of the one checker.
file(GLOB checks CONFIGURE_DEPENDS *.c)
add_executable(checkasm ${checks})
target_link_libraries(checkasm PRIVATE test_support)
add_test(NAME checkasm COMMAND checkasm)
set_tests_properties(checkasm PROPERTIES SKIP_RETURN_CODE 77)
