# What the Windows build compiles and links with. scripts/windows-libraries.sh makes the libraries.
set(NPK_WINDOWS_LIBRARIES ${PROJECT_BINARY_DIR}/libraries)
set(NPK_LIBRARIES json-c pcre2-8 utf8proc curl ws2_32 crypt32 bcrypt ntdll)
set(NPK_OTHER_PORT "_posix\\.c$")
set(CMOCKA_FOUND ON)
include_directories(SYSTEM ${CMAKE_CURRENT_LIST_DIR}/include ${NPK_WINDOWS_LIBRARIES}/include)
link_directories(${NPK_WINDOWS_LIBRARIES}/lib)
add_compile_definitions(NPK_BUILDING _WIN32_WINNT=0x0A00 _POSIX_THREAD_SAFE_FUNCTIONS
                        CURL_STATICLIB PCRE2_STATIC UTF8PROC_STATIC)

# GCC does not align the stack for AVX here, yet spills with aligned moves.
add_compile_options(-Wa,-muse-unaligned-vector-move)

# The stack is as large as on Linux. src/base/windows/numbers.c explains the wrapped functions.
add_link_options(-static LINKER:--stack,0x800000 LINKER:--wrap=localeconv,--wrap=fmaf,--wrap=roundf
                 LINKER:--undefined=__wrap_localeconv)
