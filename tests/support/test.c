#include "support/test.h"

#include "base/files.h"

int scratch_setup(void **state)
{
    const char *base = npk_os_env(npk_os.temporary_variable);
    npk_path *dir = malloc(sizeof *dir);
    *state = dir;
    return !dir ||
           npk_path_printf(dir, NULL, "%s/npk-test-%llx", base ? base : "/tmp",
                           (unsigned long long)npk_os_unique_number()) != NPK_OK ||
           npk_os_make_dir(dir->text, NULL) != NPK_OK;
}

int scratch_teardown(void **state)
{
    npk_path *dir = *state;
    npk_status status = npk_remove_tree(dir->text, NULL);
    free(dir);
    return status != NPK_OK;
}

npk_path scratch_path(void **state, const char *name)
{
    const npk_path *dir = *state;
    npk_path path;
    require(npk_path_join(&path, dir->text, name, NULL) == NPK_OK);
    return path;
}

npk_path shared_path(const char *name)
{
    npk_path path;
    require(npk_path_join(&path, NPK_SOURCE_DIR "/../shared", name, NULL) == NPK_OK);
    if (npk_os_kind(path.text) == NPK_MISSING)
        skip();
    return path;
}
