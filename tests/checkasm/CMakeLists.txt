# Every C file here is part of the one checker.
file(GLOB checks CONFIGURE_DEPENDS *.c)
add_executable(checkasm ${checks})
target_link_libraries(checkasm PRIVATE test_support)
add_test(NAME checkasm COMMAND checkasm)
set_tests_properties(checkasm PROPERTIES SKIP_RETURN_CODE 77)

# The same checks on AVX-512 code compiled through SIMDe, so that any AVX2 machine executes it.
# These objects take the place of the library's own.
if(WIN32)
    return()
endif()
find_path(SIMDE_INCLUDE_DIR simde/x86/avx512.h)
if(NPK_X86 AND SIMDE_INCLUDE_DIR)
    add_library(emulated_avx512 OBJECT ${NPK_AVX512_SOURCES})
    target_include_directories(emulated_avx512 SYSTEM PRIVATE ${SIMDE_INCLUDE_DIR})
    target_compile_options(emulated_avx512 PRIVATE ${NPK_AVX2_FLAGS} -O1 -Wno-psabi
                           -include ${CMAKE_CURRENT_SOURCE_DIR}/simde/emulate_avx512.h)
    # SIMDe's vpmaddwd overflows an int where the instruction wraps.
    target_compile_options(emulated_avx512 PRIVATE -fwrapv -fno-sanitize=signed-integer-overflow)
    target_compile_definitions(emulated_avx512 PRIVATE NPK_EMULATE_AVX512)
    set_target_properties(emulated_avx512 PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

    add_executable(checkasm_simde ${checks})
    add_executable(kernel_vectors_simde ../kernel/test_vectors.c)
    foreach(name checkasm_simde kernel_vectors_simde)
        target_compile_definitions(${name} PRIVATE NPK_EMULATE_AVX512)
        set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
        target_link_libraries(${name} PRIVATE emulated_avx512 test_support)
        add_test(NAME ${name} COMMAND ${name})
        set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
    endforeach()
elseif(NPK_X86)
    message(WARNING "SIMDe is missing, so the AVX-512 code is tested only if this CPU has it")
endif()
