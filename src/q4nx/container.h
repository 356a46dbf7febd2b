/* A Q4NX directory or bare container as a model. */
#ifndef NPK_Q4NX_CONTAINER_H
#define NPK_Q4NX_CONTAINER_H

#include "format/manifest.h"
#include "q4nx/slots.h"

#define NPK_CONTAINER_FILE "model.q4nx"
#define NPK_CONFIG_FILE    "config.json"

typedef struct npk_container {
    const npk_safetensors *header;
    npk_file *file;               /* for npk_file_map */
    const npk_manifest *manifest; /* NULL for anyone else's */
    bool has_config;              /* or else the geometry is the source's */
    npk_list slots;               /* of npk_slot, each with its entry's file and offset */
} npk_container;

/* The `load` of npk_q4nx_source. */
npk_status npk_container_load(npk_model *model, npk_job *job, npk_error *err);

/* The container's header, and its manifest or NULL. */
npk_status npk_container_open(npk_arena *arena, const npk_input *input, npk_safetensors **header,
                              npk_manifest **manifest, npk_error *err);

/* The commonest kind of chunk with an entry's dtype and width, or NULL. */
const npk_chunk_kind *npk_usual_kind(const npk_safetensors_entry *entry);

/* Whether an entry has a sibling of scales, so that its bytes are a table's codes and no chunks. */
bool npk_is_int8_table(const npk_safetensors *header, const npk_safetensors_entry *entry);

/* Adds a note, and returns true, if the entry has chunks of a width that we do not know. */
bool npk_refuse_unknown_width(const npk_safetensors_entry *entry, npk_notes *notes);

/* A sign table's checksum, with each vector as one piece. */
uint64_t npk_fold_checksum(const struct npk_had1 *fold);

/* The slot that a tensor is read from: its form, kind, offset and padded shape. NULL if the
 * tensor is not a container's, or is unfolded as it is read. */
const npk_slot *npk_container_slot(const npk_tensor *tensor);

/* container_store.c: one part of a slot as a store. It borrows the slot. */
typedef struct {
    npk_store store;
    const npk_slot *slot;
    uint32_t part;
} npk_slot_store;

npk_slot_store npk_slot_store_of(const npk_slot *slot, uint32_t part);
npk_tensor npk_slot_view(const npk_slot_store *store); /* with the slot's gain taken out */

/* container_match.c: finds the encoding, and gives the model a tensor for each slot found. */
npk_status npk_container_match(npk_model *model, npk_container *container, npk_job *job,
                               npk_error *err);

#endif
