# fuzz_<parser>.c is a libFuzzer target. They are always compiled, so that they keep up with the
# library, and are linked where it is instrumented for them; run.py configures such a build.
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz_*.c)
add_library(fuzz_harness STATIC harness.c)
target_link_libraries(fuzz_harness PUBLIC npupack_static)

if(NOT NPK_SANITIZE MATCHES "fuzzer-no-link")
    add_library(fuzz_targets OBJECT ${fuzz_sources})
    return()
endif()
foreach(source ${fuzz_sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE fuzz_harness)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()
