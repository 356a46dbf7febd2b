/* Converts a model, showing progress, and checks the result against its source.
 *
 *     cc pack_model.c $(pkg-config --cflags --libs npupack) -o pack_model
 *     ./pack_model model.gguf model-dir
 */
#include <npupack/npupack.h>
#include <stdio.h>

static bool show_progress(void *user, const char *stage, uint64_t done, uint64_t total)
{
    int *shown = user, tenths = total ? (int)(10 * done / total) : 0;
    if (tenths != *shown)
        printf("%s: %d%%\n", stage, 10 * tenths);
    *shown = tenths;
    return true; /* false would cancel */
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: %s SOURCE DIR\n", argv[0]);
        return NPK_ERR_USAGE;
    }
    const char *source = argv[1], *dir = argv[2];
    int shown = -1;
    npk_options options = NPK_OPTIONS_INIT;
    options.progress = show_progress;
    options.progress_user = &shown;

    npk_error err;
    char *report = NULL;
    npk_status status = npk_import(source, dir, &options, NULL, &err);
    if (status == NPK_OK)
        status = npk_verify(dir, source, &options, &report, &err);

    if (status == NPK_OK)
        printf("libnpupack %s wrote and verified %s\n", npk_version(), dir);
    else if (status == NPK_ERR_CHECK)
        fputs(report, stderr); /* JSON that lists the problems */
    else
        fprintf(stderr, "%s\n", err.message);
    npk_report_free(report);
    return (int)status;
}
