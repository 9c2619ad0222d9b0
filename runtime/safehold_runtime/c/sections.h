/* Reads a payload's sections in order, in place. The twin of sections.py.
 *
 * The first refusal sticks, and every later section is then empty. So a caller reads on, and has
 * to ask `sh_ok` only before it uses what it has read.
 */
#ifndef SH_SECTIONS_H
#define SH_SECTIONS_H

#include "definitions.h"

#define SH_ANY_COUNT UINT32_MAX

typedef struct {
    const uint8_t *payload;
    uint32_t size;
    uint32_t entry; /* where the next section's entry in the table is */
    uint32_t table_end;
    uint32_t offset; /* where the next section must start */
    sh_refusal refusal;
    /* Room to try graphs and circuits in, and the most of it that any has needed. */
    void *scratch;
    uint32_t scratch_size;
    uint32_t scratch_needed;
} sh_reader;

/* Texts end to end, each ended by a zero byte. */
typedef struct {
    const char *first;
    uint32_t count;
} sh_texts;

/* The payload is aligned to 4 bytes. */
sh_reader sh_open_payload(const uint8_t *payload, uint32_t size, void *scratch,
                          uint32_t scratch_size);

static inline bool sh_ok(const sh_reader *reader) { return reader->refusal == SH_ACCEPTED; }

/* True if nothing has been refused so far. */
static inline bool sh_require(sh_reader *reader, bool condition, sh_refusal reason) {
    if (!condition && sh_ok(reader)) {
        reader->refusal = reason;
    }
    return condition && sh_ok(reader);
}

static inline const uint8_t *sh_position(const sh_reader *reader) {
    return reader->payload + reader->offset;
}

bool sh_require_scratch(sh_reader *reader, uint32_t size);

sh_words sh_take_words(sh_reader *reader, uint32_t count);
sh_reals sh_take_floats(sh_reader *reader, uint32_t count); /* all finite */
sh_reals sh_take_any_floats(sh_reader *reader, uint32_t count);
sh_texts sh_take_texts(sh_reader *reader, uint32_t count);
sh_octets sh_take_bytes(sh_reader *reader, uint32_t count);
void sh_finish_payload(sh_reader *reader);

bool sh_same_text(const char *one, const char *other);
const char *sh_next_text(const char *text);

#endif
