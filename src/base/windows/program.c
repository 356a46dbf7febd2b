/* The program's arguments, console and Ctrl-C. */
#include <fcntl.h>
#include <io.h>
#include <signal.h>
#include <stdlib.h>

#include "base/windows/win32.h"

enum { CONTROL_Z = 0x1A };

/* The C runtime's parser of the command line, which mingw-w64's headers leave out. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
int __wgetmainargs(int *count, wchar_t ***words, wchar_t ***environment, int expands, int *mode);

static UINT former_code_page;
static void (*interrupt_handler)(int number);

static HANDLE handle_of(FILE *stream)
{
    return GetStdHandle(stream == stdin    ? STD_INPUT_HANDLE
                        : stream == stdout ? STD_OUTPUT_HANDLE
                                           : STD_ERROR_HANDLE);
}

static void restore_console(void)
{
    fflush(NULL);
    SetConsoleOutputCP(former_code_page);
}

static void set_up_console(void)
{
    DWORD mode;
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
    _setmode(_fileno(stderr), _O_BINARY);
    setvbuf(stderr, NULL, _IONBF, 0);
    if (GetConsoleMode(handle_of(stderr), &mode))
        SetConsoleMode(handle_of(stderr), mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    former_code_page = GetConsoleOutputCP();
    SetConsoleOutputCP(CP_UTF8);
    atexit(restore_console);
}

char **npk_os_begin_program(int *argc, char **argv)
{
    wchar_t **words, **environment;
    set_up_console();
    if (__wgetmainargs(argc, &words, &environment, false, &(int){0}) != 0)
        return NULL;
    argv = calloc((size_t)*argc + 1, sizeof *argv);
    for (int i = 0; argv && i < *argc; i++)
        if (!(argv[i] = npk_win32_narrow(words[i])))
            return NULL; /* NOLINT(clang-analyzer-unix.Malloc): the program ends */
    return argv;
}

/* Runs on a thread of its own. When the window closes, returning would end the process before it
 * has cleared up. */
static BOOL WINAPI on_interrupt(DWORD event)
{
    static LONG count;
    if (InterlockedIncrement(&count) > 1) {
        SetConsoleOutputCP(former_code_page);
        return FALSE;
    }
    interrupt_handler(SIGINT);
    if (event == CTRL_CLOSE_EVENT)
        Sleep(INFINITE);
    return TRUE;
}

void npk_os_catch_interrupts(void (*handler)(int number))
{
    interrupt_handler = handler;
    SetConsoleCtrlHandler(on_interrupt, TRUE);
}

void npk_os_end_by_interrupt(int number)
{
    (void)number;
    exit((int)STATUS_CONTROL_C_EXIT);
}

bool npk_os_is_terminal(FILE *stream)
{
    DWORD mode;
    return GetConsoleMode(handle_of(stream), &mode);
}

/* A console gives UTF-16, in which a letter may take two units. */
int npk_os_next_input(void)
{
    static char letter[8];
    static int length, at;
    if (!npk_os_is_terminal(stdin))
        return getchar();
    if (at == length) {
        wchar_t units[2];
        DWORD got, more = 0;
        if (!ReadConsoleW(handle_of(stdin), units, 1, &got, NULL) || !got || *units == CONTROL_Z)
            return EOF;
        if (IS_HIGH_SURROGATE(*units))
            ReadConsoleW(handle_of(stdin), units + 1, 1, &more, NULL);
        length = WideCharToMultiByte(CP_UTF8, 0, units, (int)(got + more), letter, sizeof letter,
                                     NULL, NULL);
        at = 0;
    }
    return (uint8_t)letter[at++];
}
