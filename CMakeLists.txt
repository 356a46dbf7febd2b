cmake_minimum_required(VERSION 3.18)
project(npu-pack VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Turns language models into the files that AMD's XDNA NPUs run")

include(GNUInstallDirs)
if(WIN32)
    include(packaging/windows/platform.cmake)
else()
    find_package(PkgConfig REQUIRED)
    find_package(Threads REQUIRED)
    pkg_check_modules(NPK_DEPS REQUIRED IMPORTED_TARGET
                      json-c libpcre2-8 libutf8proc libcurl libcrypto)
    pkg_check_modules(XXHASH REQUIRED libxxhash) # used as a header only
    pkg_check_modules(CMOCKA QUIET cmocka)
    set(NPK_LIBRARIES PkgConfig::NPK_DEPS Threads::Threads m)
    set(NPK_OTHER_PORT "/windows/[^/]*$")
endif()

option(NPK_WERROR "Treat warnings as errors" OFF)
option(NPK_TESTS "Build the tests and benchmarks" ${CMOCKA_FOUND})
set(NPK_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Results are bit-exact, so the compiler may not fuse a multiply with an add.
add_compile_options(-Wall -Wextra -Wconversion -Wshadow -Wvla -Wstrict-prototypes
                    -Wmissing-prototypes -ffp-contract=off -fno-math-errno
                    $<$<BOOL:${NPK_WERROR}>:-Werror>)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64 NPK_VERSION="${PROJECT_VERSION}")
include_directories(include src ${XXHASH_INCLUDE_DIRS})
if(NPK_SANITIZE)
    add_compile_options(-fsanitize=${NPK_SANITIZE} -fno-sanitize-recover=all -g)
    add_link_options(-fsanitize=${NPK_SANITIZE})
endif()

# A file's suffix gives its instruction set; the CPU chooses among them at run time.
set(NPK_AVX2_FLAGS -mavx2 -mfma -mf16c -mbmi -mbmi2)
set(NPK_AVX512_FLAGS ${NPK_AVX2_FLAGS} -mavx512f -mavx512bw -mavx512vl -mavx512dq -mavx512vbmi
                     -mavx512vnni)
file(GLOB_RECURSE NPK_SOURCES CONFIGURE_DEPENDS src/*.c)
list(FILTER NPK_SOURCES EXCLUDE REGEX "/x86/[^/]*$|${NPK_OTHER_PORT}")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(NPK_X86 ON)
    add_compile_definitions(NPK_X86=1)
    file(GLOB NPK_AVX2_SOURCES CONFIGURE_DEPENDS src/*/x86/*_avx2.c)
    file(GLOB NPK_AVX512_SOURCES CONFIGURE_DEPENDS src/*/x86/*_avx512.c)
    set_property(SOURCE ${NPK_AVX2_SOURCES} PROPERTY COMPILE_OPTIONS ${NPK_AVX2_FLAGS})
    set_property(SOURCE ${NPK_AVX512_SOURCES} PROPERTY COMPILE_OPTIONS ${NPK_AVX512_FLAGS})
endif()

add_library(npupack_objects OBJECT ${NPK_SOURCES} ${NPK_AVX2_SOURCES} ${NPK_AVX512_SOURCES})
target_link_libraries(npupack_objects PRIVATE ${NPK_LIBRARIES})

add_library(npupack SHARED $<TARGET_OBJECTS:npupack_objects>)
set_target_properties(npupack PROPERTIES VERSION ${PROJECT_VERSION}
                                         SOVERSION ${PROJECT_VERSION_MAJOR})
target_link_libraries(npupack PRIVATE ${NPK_LIBRARIES})
target_link_options(npupack PRIVATE
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/packaging/exports.map)

# Once installed, the static library names what it needs by linker flags alone.
set(NPK_PRIVATE_LIBRARIES ${NPK_DEPS_LDFLAGS} ${CMAKE_THREAD_LIBS_INIT} -lm)
add_library(npupack_static STATIC $<TARGET_OBJECTS:npupack_objects>)
set_target_properties(npupack_static PROPERTIES OUTPUT_NAME npupack EXPORT_NAME static)
target_link_libraries(npupack_static PUBLIC
                      "$<BUILD_INTERFACE:${NPK_LIBRARIES}>"
                      "$<INSTALL_INTERFACE:${NPK_PRIVATE_LIBRARIES}>")

file(GLOB NPK_CLI_SOURCES CONFIGURE_DEPENDS cli/*.c cli/commands/*.c)
list(FILTER NPK_CLI_SOURCES EXCLUDE REGEX "/main.c$")
add_library(cli_objects OBJECT ${NPK_CLI_SOURCES}) # shared with packaging/manual.c
target_include_directories(cli_objects PUBLIC cli)
add_executable(npu-pack cli/main.c)
target_link_libraries(npu-pack PRIVATE cli_objects npupack_static)
add_subdirectory(python)

add_custom_target(product DEPENDS npu-pack npupack npupack_static)
if(WIN32)
    add_subdirectory(packaging/windows)
else()
    add_subdirectory(packaging)
endif()

if(NPK_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
if(NPK_TESTS AND NOT WIN32)
    add_subdirectory(bench)
endif()
