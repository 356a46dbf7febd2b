/* Prints the man pages, the manual's page of flags and the shell completions from the program's own
 * command tables.
 *
 *     manual DIR    writes DIR/man1/, DIR/flags.md, DIR/npu-pack.bash and DIR/_npu-pack */
#include <stdio.h>

#include "base/checked.h"
#include "base/files.h"
#include "commands.h"
#include "target/target.h"

/* A command's own flags, then the common ones; NULL after the last. */
static const cli_flag *flag_at(const cli_command *command, size_t index)
{
    size_t own = 0;
    while (command->flags[own].name)
        own++;
    const cli_flag *flag = index < own ? &command->flags[index] : &cli_common_flags[index - own];
    return flag->name ? flag : NULL;
}

/* Appends `text`, with a backslash before each of the characters in `special`. */
static void add_escaped(npk_text *out, const char *text, size_t length, const char *special)
{
    for (size_t i = 0; i < length && text[i]; i++)
        npk_text_printf(out, "%s%c", strchr(special, text[i]) ? "\\" : "", text[i]);
}

/* In roff, \& keeps a line that starts with a dot or a quote from being a request. */
static void add_roff(npk_text *out, const char *text)
{
    npk_text_printf(out, "\\&");
    add_escaped(out, text, SIZE_MAX, "-\\");
    npk_text_printf(out, "\n");
}

static void begin_page(npk_text *out, const char *name, const char *summary)
{
    npk_text_printf(out, ".TH %s 1 \"\" \"npu-pack %s\"\n.nh\n.ad l\n.SH NAME\n%s \\- %s\n", name,
                    npk_version(), name, summary);
}

static void print_overview(npk_text *out)
{
    begin_page(out, "npu-pack", "turn language models into the files that AMD's XDNA NPUs run");
    npk_text_printf(out, ".SH SYNOPSIS\n.B npu\\-pack\nCOMMAND [ARGUMENTS]\n.SH COMMANDS\n");
    for (const cli_command *const *command = cli_commands; *command; command++) {
        npk_text_printf(out, ".TP\n.BR npu\\-pack\\-%s (1)\n", (*command)->name);
        add_roff(out, (*command)->summary);
    }
    npk_text_printf(
        out,
        ".SH OUTPUT\n"
        "Results go to standard output; progress, notices and errors go to standard error.\n"
        "With \\fB\\-\\-json\\fR, standard output holds one JSON object and nothing else,\n"
        "after a failure too.\n.PP\n"
        "An output appears under its name whole or not at all, and replaces an existing one\n"
        "only with \\fB\\-\\-force\\fR.\n"
        ".SH EXIT STATUS\n"
        ".IP 0\nDone.\n"
        ".IP 1\nA check ran and failed.\n"
        ".IP 2\nWrong usage, or an existing output without \\fB\\-\\-force\\fR.\n"
        ".IP 3\nThe input was refused: damaged, incomplete, unsupported or not representable.\n"
        ".IP 4\nThe system failed: no such path, or no space, permission or memory.\n"
        ".SH ENVIRONMENT\n"
        ".IP NPK_CPU\nCaps the instruction set at scalar, avx2 or avx512.\n"
        "Results do not depend on it.\n"
        ".IP NO_COLOR\nTurns colour off.\n");
}

static void print_page(npk_text *out, const cli_command *command, const char *name)
{
    begin_page(out, name, command->summary);
    npk_text_printf(out, ".SH SYNOPSIS\n.B npu\\-pack %s\n", command->name);
    add_roff(out, command->usage);
    npk_text_printf(out, ".SH DESCRIPTION\n");
    add_roff(out, command->details);
    npk_text_printf(out, ".SH OPTIONS\n");
    const cli_flag *flag;
    for (size_t i = 0; (flag = flag_at(command, i)); i++) {
        npk_text_printf(out, ".TP\n\\fB");
        if (flag->letter)
            npk_text_printf(out, "\\-%c, ", flag->letter);
        npk_text_printf(out, "\\-\\-");
        add_escaped(out, flag->name, SIZE_MAX, "-");
        npk_text_printf(out, "\\fR");
        if (flag->value)
            npk_text_printf(out, " \\fI%.*s\\fR", cli_value_length(flag), flag->value);
        npk_text_printf(out, "\n");
        add_roff(out, flag->help);
    }
    npk_text_printf(out, ".SH EXAMPLES\n.nf\n");
    add_roff(out, command->examples);
    npk_text_printf(out, ".fi\n.SH SEE ALSO\n.BR npu\\-pack (1)\n");
}

static void add_flag_rows(npk_text *out, const cli_flag *flags)
{
    npk_text_printf(out, "%s", flags->name ? "\n| Flag | Effect |\n|---|---|\n" : "");
    for (const cli_flag *flag = flags; flag->name; flag++) {
        npk_text_printf(out, "| ");
        if (flag->letter)
            npk_text_printf(out, "`-%c`, ", flag->letter);
        npk_text_printf(out, "`--%s%s", flag->name, flag->value ? " " : "");
        if (flag->value)
            add_escaped(out, flag->value, (size_t)cli_value_length(flag), "|");
        npk_text_printf(out, "` | ");
        add_escaped(out, flag->help, SIZE_MAX, "|*<");
        npk_text_printf(out, " |\n");
    }
}

static void print_markdown(npk_text *out)
{
    npk_text_printf(out, "<!-- Printed from the command tables by `make format`. -->\n# Flags\n\n"
                         "[Commands](commands.md) says what each does, and has its JSON keys. "
                         "All take these:\n");
    add_flag_rows(out, cli_common_flags);
    for (const cli_command *const *command = cli_commands; *command; command++) {
        const cli_command *c = *command;
        npk_text_printf(out, "\n## %s\n\n    npu-pack %s %s\n\n%s.\n", c->name, c->name, c->usage,
                        c->summary);
        add_flag_rows(out, c->flags);
    }
}

static bool takes_path(const cli_flag *flag)
{
    static const char *const names[] = {"FILE", "DIR", "SOURCE", "IMAGES", "OUT", "A"};
    for (size_t i = 0; i < NPK_COUNT(names); i++)
        if (npk_equal(flag->value, names[i]))
            return true;
    return false;
}

/* Appends the values that a flag offers, each followed by a space. The shells drop repeats. */
static void add_choices(npk_text *out, const cli_flag *flag)
{
    for (size_t i = 0; npk_equal(flag->name, "encoding") && npk_targets[i]; i++)
        for (const npk_encoding *row = npk_targets[i]->encodings; row->name; row++)
            npk_text_printf(out, "%s ", row->name);
    const char *equals = strchr(flag->value, '='), *at = equals ? equals + 1 : flag->value;
    for (bool more = strchr(at, '|'); more; at += strcspn(at, "|") + 1) {
        npk_text_printf(out, "%.*s ", (int)strcspn(at, "|"), at);
        more = strchr(at, '|');
    }
}

/* With nothing in COMPREPLY, "-o default" offers paths. */
static void print_bash(npk_text *out)
{
    npk_text_printf(out, "_npu_pack() {\n    local word=${COMP_WORDS[COMP_CWORD]} words=\n"
                         "    local before=${COMP_WORDS[COMP_CWORD - 1]}\n"
                         "    case $COMP_CWORD:${COMP_WORDS[1]}:$before in\n    1:*) words='");
    for (const cli_command *const *command = cli_commands; *command; command++)
        npk_text_printf(out, "%s ", (*command)->name);
    npk_text_printf(out, "--help --version' ;;\n");
    for (const cli_command *const *command = cli_commands; *command; command++) {
        const cli_flag *flag;
        for (size_t i = 0; (flag = flag_at(*command, i)); i++) {
            if (!flag->value || takes_path(flag))
                continue;
            npk_text_printf(out, "    *:%s:--%s", (*command)->name, flag->name);
            if (flag->letter)
                npk_text_printf(out, " | *:%s:-%c", (*command)->name, flag->letter);
            npk_text_printf(out, ") compopt +o default 2>/dev/null; words='");
            add_choices(out, flag);
            npk_text_printf(out, "' ;;\n");
        }
        npk_text_printf(out, "    *:%s:*) [[ $word == -* ]] && words='", (*command)->name);
        for (size_t i = 0; (flag = flag_at(*command, i)); i++)
            npk_text_printf(out, "--%s ", flag->name);
        npk_text_printf(out, "' ;;\n");
    }
    npk_text_printf(
        out, "    esac\n    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n}\n"
             "complete -o default -F _npu_pack npu-pack\n");
}

static void add_zsh_flag(npk_text *out, const cli_flag *flag)
{
    if (flag->letter)
        npk_text_printf(out, " \\\n        {-%c,--%s}\"[", flag->letter, flag->name);
    else
        npk_text_printf(out, " \\\n        --%s\"[", flag->name);
    add_escaped(out, flag->help, SIZE_MAX, "[]\"$`");
    npk_text_printf(out, "]");
    if (flag->value && takes_path(flag)) {
        npk_text_printf(out, ":%s:_files", flag->value);
    } else if (flag->value) {
        npk_text_printf(out, ":%.*s:(", cli_value_length(flag), flag->value);
        add_choices(out, flag);
        npk_text_printf(out, ")");
    }
    npk_text_printf(out, "\"");
}

static void print_zsh(npk_text *out)
{
    npk_text_printf(out, "#compdef npu-pack\nif (( CURRENT == 2 )); then\n    local -a names=(\n");
    for (const cli_command *const *command = cli_commands; *command; command++)
        npk_text_printf(out, "        \"%s:%s\"\n", (*command)->name, (*command)->summary);
    npk_text_printf(out, "    )\n    _describe command names\n    return\nfi\n"
                         "shift words\n(( CURRENT-- ))\ncase $words[1] in\n");
    for (const cli_command *const *command = cli_commands; *command; command++) {
        const cli_flag *flag;
        npk_text_printf(out, "%s)\n    _arguments '*:path:_files'", (*command)->name);
        for (size_t i = 0; (flag = flag_at(*command, i)); i++)
            add_zsh_flag(out, flag);
        npk_text_printf(out, " ;;\n");
    }
    npk_text_printf(out, "esac\n");
}

/* Writes `out` to the file `name` in `dir`, and empties it. */
static npk_status save(npk_text *out, const char *dir, const char *name, npk_error *err)
{
    npk_path path;
    npk_status status = npk_text_check(out, err);
    if (status == NPK_OK)
        status = npk_path_join(&path, dir, name, err);
    if (status == NPK_OK)
        status = npk_write_whole(path.text, out->data, out->length, err);
    npk_text_free(out);
    return status;
}

static npk_status write_all(const char *dir, npk_error *err)
{
    npk_text out = {0};
    for (const cli_command *const *command = cli_commands; *command; command++) {
        char name[64], file[80];
        snprintf(name, sizeof name, "npu-pack-%s", (*command)->name);
        snprintf(file, sizeof file, "man1/%s.1", name);
        print_page(&out, *command, name);
        NPK_TRY(save(&out, dir, file, err));
    }
    print_overview(&out);
    NPK_TRY(save(&out, dir, "man1/npu-pack.1", err));
    print_markdown(&out);
    NPK_TRY(save(&out, dir, "flags.md", err));
    print_bash(&out);
    NPK_TRY(save(&out, dir, "npu-pack.bash", err));
    print_zsh(&out);
    return save(&out, dir, "_npu-pack", err);
}

int main(int argc, char **argv)
{
    npk_error err;
    npk_status status =
        argc == 2 ? write_all(argv[1], &err) : npk_fail(&err, NPK_ERR_USAGE, "usage: manual DIR");
    if (status != NPK_OK)
        fprintf(stderr, "%s\n", err.message);
    return (int)status;
}
