/* From argv to flags and operands. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/os.h"
#include "cli.h"

const cli_flag cli_common_flags[] = {
    {"json", 0, NULL, "print one JSON object and nothing else"},
    {"threads", 0, "N", "threads to use (default: every core)"},
    {"quiet", 'q', NULL, "no progress, notices or summary"},
    {"force", 'f', NULL, "replace an existing output"},
    {"help", 'h', NULL, "show this help"},
    {0},
};

#define usage_error(c, ...) npk_fail((c)->err, NPK_ERR_USAGE, __VA_ARGS__)

static size_t edit_distance(const char *a, const char *b)
{
    enum { LONGEST = 32 };
    size_t row[LONGEST + 1], length = strnlen(b, LONGEST);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; a[i]; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (a[i] != b[j - 1]);
            size_t gapped = NPK_MIN(row[j], row[j - 1]) + 1;
            diagonal = row[j];
            row[j] = NPK_MIN(replaced, gapped);
        }
    }
    return row[length];
}

bool cli_is_nearer(const char *typed, const char *word, size_t *best)
{
    size_t distance = *typed && npk_starts_with(word, typed) ? 1 : edit_distance(typed, word);
    if (distance > 2 || distance >= strlen(word) || distance >= *best)
        return false;
    *best = distance;
    return true;
}

/* `word` is "--name", "--name=value", "-x" or "-xvalue". */
static npk_status find_flag(const cli *c, const char *word, const cli_flag **found,
                            const char **attached)
{
    bool is_long = word[1] == '-';
    char name[64] = "";
    strncat(name, word + 1 + is_long, NPK_MIN(strcspn(word + 1 + is_long, "="), sizeof name - 1));
    const char *equals = strchr(word, '='), *nearest = NULL;
    *attached = is_long ? (equals ? equals + 1 : NULL) : (word[2] ? word + 2 : NULL);

    const cli_flag *const lists[] = {c->command->flags, cli_common_flags};
    size_t best = SIZE_MAX;
    for (size_t i = 0; i < NPK_COUNT(lists); i++) {
        for (*found = lists[i]; *found && (*found)->name; ++*found) {
            const cli_flag *flag = *found;
            if (is_long ? npk_equal(name, flag->name)
                        : word[1] == flag->letter && (flag->value || !word[2]))
                return NPK_OK;
            if (name[1] && cli_is_nearer(name, flag->name, &best))
                nearest = flag->name;
        }
    }
    if (nearest)
        return usage_error(c, "%s has no flag %s; did you mean --%s?", c->command->name, word,
                           nearest);
    if (!c->command->summary) /* it has no help, as Python's Model */
        return usage_error(c, "%s has no flag %s", c->command->name, word);
    return usage_error(c, "%s has no flag %s; see 'npu-pack %s -h'", c->command->name, word,
                       c->command->name);
}

/* Of a repeated flag the last value wins. */
static void record(cli *c, const cli_flag *flag, const char *value)
{
    int at = 0;
    while (at < c->given_count && c->given[at].flag != flag)
        at++;
    c->given_count += at == c->given_count;
    c->given[at].flag = flag;
    c->given[at].value = value;
}

npk_status cli_parse(cli *c, int argc, char **argv)
{
    const cli_command *command = c->command;
    bool flags_ended = false;
    for (int i = 0; i < argc; i++) {
        const char *word = argv[i], *value;
        const cli_flag *flag;
        if (flags_ended || word[0] != '-' || !word[1]) {
            if (c->operand_count == command->max_operands)
                return usage_error(c, "unexpected '%s'; usage: npu-pack %s %s", word, command->name,
                                   command->usage);
            c->operands[c->operand_count++] = word;
            continue;
        }
        flags_ended = npk_equal(word, "--");
        if (flags_ended)
            continue;
        NPK_TRY(find_flag(c, word, &flag, &value));
        if (!flag->value && value)
            return usage_error(c, "--%s takes no value", flag->name);
        if (flag->value && !value && i + 1 == argc)
            return usage_error(c, "%s needs a value: %.*s", word, cli_value_length(flag),
                               flag->value);
        record(c, flag, !flag->value ? "" : value ? value : argv[++i]);
        if (npk_equal(flag->name, "lora") && c->adapter_count == CLI_MAX_ADAPTERS)
            return usage_error(c, "--lora is given over %d times", CLI_MAX_ADAPTERS);
        if (npk_equal(flag->name, "lora"))
            c->adapters[c->adapter_count++] = cli_value(c, "lora");
    }
    if (c->operand_count < command->min_operands && !cli_has(c, "help"))
        return usage_error(c, "too few arguments; usage: npu-pack %s %s", command->name,
                           command->usage);
    return NPK_OK;
}

const char *cli_value(const cli *c, const char *flag)
{
    for (int i = 0; i < c->given_count; i++)
        if (npk_equal(c->given[i].flag->name, flag))
            return c->given[i].value;
    return NULL;
}

bool cli_has(const cli *c, const char *flag)
{
    return cli_value(c, flag) != NULL;
}

static const char *dashes(const char *flag)
{
    return flag[1] ? "--" : "-";
}

npk_status cli_require(const cli *c, const char *flag, const char **value)
{
    *value = cli_value(c, flag);
    if (*value)
        return NPK_OK;
    return usage_error(c, "%s%s is missing; usage: npu-pack %s %s", dashes(flag), flag,
                       c->command->name, c->command->usage);
}

npk_status cli_integer(const cli *c, const char *flag, int64_t min, int64_t max, int64_t *value)
{
    const char *text = cli_value(c, flag);
    if (!text)
        return NPK_OK;
    char *end;
    errno = 0;
    int64_t parsed = strtoll(text, &end, 10);
    if (errno || end == text || *end || parsed < min || parsed > max)
        return usage_error(c, "%s%s is '%s'; expected a whole number from %" PRId64 " to %" PRId64,
                           dashes(flag), flag, text, min, max);
    *value = parsed;
    return NPK_OK;
}

npk_status cli_real(const cli *c, const char *flag, double min, double max, double *value)
{
    const char *text = cli_value(c, flag);
    if (!text)
        return NPK_OK;
    char *end;
    double parsed = npk_os_parse_real(text, &end);
    if (end == text || *end || !(parsed >= min && parsed <= max))
        return usage_error(c, "%s%s is '%s'; expected a number from %g to %g", dashes(flag), flag,
                           text, min, max);
    *value = parsed;
    return NPK_OK;
}

npk_status cli_size(const cli *c, const char *flag, uint64_t *bytes)
{
    static const char units[] = "KMGT";
    const char *text = cli_value(c, flag);
    if (!text)
        return NPK_OK;
    char *end;
    double size = npk_os_parse_real(text, &end);
    end += strspn(end, " ");
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit)
        size *= pow(*++end == 'i' ? 1024 : 1000, (double)(unit - units + 1));
    if ((*end && !npk_matches_any(end, "B b i iB")) || !(size >= 1 && size < 1e18))
        return usage_error(c, "--%s is '%s'; expected a size such as 4G or 512MiB", flag, text);
    *bytes = (uint64_t)size;
    return NPK_OK;
}

npk_status cli_token_ids(const cli *c, uint32_t **ids, size_t *count)
{
    const char *at = cli_value(c, "tokens");
    *count = 0;
    *ids = at ? calloc(strlen(at) / 2 + 1, sizeof **ids) : NULL;
    if (at && !*ids)
        return npk_no_memory(c->err);
    while (at) {
        char *end;
        at += strspn(at, " ");
        unsigned long long id = strtoull(at, &end, 10);
        if (*at < '0' || *at > '9' || (*end && *end != ','))
            return usage_error(c, "expected token ids such as 1,2,3, but found '%.20s'", at);
        if (id > UINT32_MAX)
            return npk_refuse(c->err, "no model has the token id %.*s", (int)(end - at), at);
        (*ids)[(*count)++] = (uint32_t)id;
        at = *end ? end + 1 : NULL;
    }
    return NPK_OK;
}
