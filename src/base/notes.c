#include "base/notes.h"

#include <string.h>

#include "base/text.h"

void npk_notes_add(npk_notes *notes, const char *subject, const char *format, ...)
{
    npk_text message = {0};
    va_list args;
    va_start(args, format);
    npk_text_vprintf(&message, format, args);
    va_end(args);

    npk_note *note = npk_arena_alloc(&notes->arena, 1, sizeof *note);
    if (note) {
        note->subject = npk_arena_printf(&notes->arena, "%s", subject ? subject : "");
        note->message = npk_arena_copy(&notes->arena, npk_text_get(&message), message.length);
    }
    if (!note || !note->subject || !note->message || message.failed ||
        npk_list_push(&notes->list, &notes->arena, note, NULL) != NPK_OK)
        notes->failed = true;
    npk_text_free(&message);
}

npk_status npk_notes_absorb(npk_notes *notes, const char *subject, npk_status status,
                            const npk_error *reason, npk_error *err)
{
    if (status == NPK_ERR_INPUT)
        npk_notes_add(notes, subject, "%s", reason->message);
    else if (status != NPK_OK)
        return npk_fail(err, status, "%s", reason->message);
    return NPK_OK;
}

void npk_notes_append(npk_notes *notes, const npk_notes *more)
{
    for (size_t i = 0; i < npk_notes_count(more); i++)
        npk_notes_add(notes, npk_notes_at(more, i)->subject, "%s", npk_notes_at(more, i)->message);
    notes->failed |= more->failed;
}

npk_status npk_notes_refuse(const npk_notes *notes, const char *path, npk_error *err)
{
    size_t count = npk_notes_count(notes), shown = 0;
    if (notes->failed)
        return npk_no_memory(err);
    if (!count)
        return NPK_OK;

    npk_text text = {0};
    npk_text_printf(&text, "%s: ", path);
    if (count > 1)
        npk_text_printf(&text, "refused for %zu reasons:", count);
    for (; shown < count && text.length < sizeof err->message * 3 / 4; shown++) {
        const npk_note *note = npk_notes_at(notes, shown);
        npk_text_printf(&text, "%s", count > 1 ? "\n  " : "");
        npk_text_escape(&text, note->subject);
        npk_text_printf(&text, "%s%s", *note->subject ? ": " : "", note->message);
    }
    if (shown < count)
        npk_text_printf(&text, "\n  and %zu more", count - shown);
    npk_status status = text.failed ? npk_no_memory(err) : npk_refuse(err, "%s", text.data);
    npk_text_free(&text);
    return status;
}

npk_json *npk_notes_json(const npk_notes *notes)
{
    npk_json *array = notes->failed ? NULL : npk_json_array();
    for (size_t i = 0; i < npk_notes_count(notes); i++) {
        npk_json *note = npk_json_object();
        npk_json_put_string(note, "tensor", npk_notes_at(notes, i)->subject);
        npk_json_put_string(note, "message", npk_notes_at(notes, i)->message);
        npk_json_push(array, note);
    }
    return array;
}

void npk_notes_free(npk_notes *notes)
{
    npk_arena_free(&notes->arena);
    *notes = (npk_notes){0};
}
