/* The environment, clocks, memory and threads. */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/windows/win32.h"

enum { STACK_BYTES = 8 << 20, LONGEST_VARIABLE = 32767 }; /* the stack is as large as on Linux */

const npk_os_customs npk_os = {
    .is_windows = true,
    .separators = "/\\",
    .list_separator = ";",
    .program_suffix = ".exe",
    .home_variable = "USERPROFILE",
    .temporary_variable = "TEMP",
};

/* Callers keep a variable's value, so each distinct one stays until the process ends. */
static const char *keep(const char *value)
{
    static SRWLOCK lock = SRWLOCK_INIT;
    static npk_arena arena;
    static npk_index values;
    AcquireSRWLockExclusive(&lock);
    char *kept = npk_index_get(&values, value);
    if (!kept && (kept = npk_arena_copy(&arena, value, strlen(value))))
        npk_index_put(&values, &arena, kept, kept, NULL);
    ReleaseSRWLockExclusive(&lock);
    return kept;
}

const char *npk_os_env(const char *name)
{
    wchar_t wide_name[256], wide[LONGEST_VARIABLE];
    if (!MultiByteToWideChar(CP_UTF8, 0, name, -1, wide_name, NPK_COUNT(wide_name)))
        return NULL;
    DWORD length = GetEnvironmentVariableW(wide_name, wide, NPK_COUNT(wide));
    char *value = length && length < NPK_COUNT(wide) ? npk_win32_narrow(wide) : NULL;
    const char *kept = value ? keep(value) : NULL;
    free(value);
    return kept;
}

uint64_t npk_os_unique_number(void)
{
    FILETIME now;
    GetSystemTimePreciseAsFileTime(&now);
    return (uint64_t)GetCurrentThreadId() << 42 ^
           ((uint64_t)now.dwHighDateTime << 32 | now.dwLowDateTime);
}

void npk_os_sleep(double seconds)
{
    Sleep((DWORD)(seconds * 1e3));
}

double npk_os_seconds(void)
{
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

void *npk_os_alloc_aligned(size_t alignment, size_t size)
{
    return _aligned_malloc(size, alignment);
}

void npk_os_free_aligned(void *memory)
{
    _aligned_free(memory);
}

struct npk_thread {
    HANDLE handle;
    void (*body)(void *);
    void *argument;
};

static DWORD WINAPI enter_thread(void *self)
{
    const npk_thread *thread = self;
    thread->body(thread->argument);
    return 0;
}

npk_thread *npk_thread_start(void (*body)(void *), void *argument)
{
    npk_thread *thread = malloc(sizeof *thread);
    if (!thread)
        return NULL;
    *thread = (npk_thread){.body = body, .argument = argument};
    thread->handle = CreateThread(NULL, STACK_BYTES, enter_thread, thread,
                                  STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (thread->handle)
        return thread;
    free(thread);
    return NULL;
}

void npk_thread_join(npk_thread *thread)
{
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
    free(thread);
}

struct npk_monitor {
    SRWLOCK lock;
    CONDITION_VARIABLE changed;
};

npk_monitor *npk_monitor_new(void)
{
    npk_monitor *monitor = malloc(sizeof *monitor);
    if (monitor)
        *monitor = (npk_monitor){SRWLOCK_INIT, CONDITION_VARIABLE_INIT};
    return monitor;
}

void npk_monitor_free(npk_monitor *monitor)
{
    free(monitor);
}

void npk_monitor_enter(npk_monitor *monitor)
{
    AcquireSRWLockExclusive(&monitor->lock);
}

void npk_monitor_leave(npk_monitor *monitor)
{
    ReleaseSRWLockExclusive(&monitor->lock);
}

void npk_monitor_wait(npk_monitor *monitor)
{
    SleepConditionVariableSRW(&monitor->changed, &monitor->lock, INFINITE, 0);
}

void npk_monitor_wake_all(npk_monitor *monitor)
{
    WakeAllConditionVariable(&monitor->changed);
}

/* Those of this process's group, which has at most 64. */
int npk_os_core_count(void)
{
    DWORD_PTR allowed = 0, all;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
    return NPK_MAX(__builtin_popcountll(allowed), 1);
}
